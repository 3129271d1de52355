package simulate

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// barWidth is the length of a full proposal in a block's line.
const barWidth = 20

// Narrate returns a [Simulation.Watch] that writes a line a block, and a heading at each change of load.
func (s Scenario) Narrate(out io.Writer) func(Block) {
	var arriving float64
	return func(block Block) {
		if block.Arriving != arriving {
			arriving = block.Arriving
			fmt.Fprintf(out, "\n%s\n", s.heading(arriving))
		}
		filled := (block.Wait.Count*barWidth + s.Size - 1) / s.Size
		bar := strings.Repeat("#", filled) + strings.Repeat(".", barWidth-filled)
		waited := ""
		if block.Wait.Count > 0 {
			waited = "waited " + seconds(block.Wait.Median)
		}
		fmt.Fprintf(out, "block %-3d [%s] %2d/%d  %-12s  %s\n", block.Number, bar, block.Wait.Count, s.Size, waited, block.sequel())
	}
}

func (s Scenario) heading(arriving float64) string {
	full := float64(s.Size)
	if arriving < full {
		return fmt.Sprintf("LIGHT LOAD: about %.3g requests a block, so a proposal would take %.3gs to fill", arriving, full/arriving*s.Block.Seconds())
	}
	return fmt.Sprintf("HEAVY LOAD: about %.0f requests a block, so proposals fill and queue, and no Tensed is needed", arriving)
}

func (b Block) sequel() string {
	switch {
	case b.Cut > 0:
		return fmt.Sprintf("Tensed: staging cuts %d", b.Cut)
	case b.Tensed:
		return "Tensed: nothing to cut"
	}
	return fmt.Sprintf("%d in transit", b.InTransit)
}

// Summarise sets a run beside the same arrivals under the size limit alone.
func (s Scenario) Summarise(out io.Writer, result Result) error {
	fmt.Fprintf(out, "\n%d requests and %d Tensed in %s.\n", result.Wait.Count, result.Delay.Count, seconds(result.Elapsed))
	if s.Mess != (Mess{}) {
		fmt.Fprintf(out, "Of the proposals, %d were repeated, %d lost and %d written off.\n", result.Repeated, result.Lost, result.WrittenOff)
	}
	return s.table(out, seconds, []Contender{{name: "with Tensed", result: result}, {name: "size alone", result: s.unaided(result.Elapsed)}})
}

// Report writes a comparison's results, in blocks, and says who won.
func (s Scenario) Report(out io.Writer, contenders []Contender) error {
	fmt.Fprintf(out, "\n%s: %d requests, waits in blocks\n", s.Load, contenders[0].result.Wait.Count)
	if err := s.table(out, s.blocks, contenders); err != nil {
		return err
	}
	fmt.Fprintf(out, "least median: %s\n", s.winners(contenders, func(wait Spread) time.Duration { return wait.Median }))
	fmt.Fprintf(out, "least p99:    %s\n", s.winners(contenders, func(wait Spread) time.Duration { return wait.P99 }))
	for _, c := range contenders {
		delay := c.result.Delay
		if !c.policy.Tensed || delay.Count == 0 {
			continue
		}
		fmt.Fprintf(out, "%s: %d signals, delayed by %s blocks (median) and %s (p99)", c.name, delay.Count, s.blocks(delay.Median), s.blocks(delay.P99))
		if delay.P99 > s.Block/2 {
			fmt.Fprint(out, "; some missed their block, so try a longer --block")
		}
		fmt.Fprintln(out)
	}
	return nil
}

// ReportMesses writes what [Scenario.TryMesses] found, in blocks.
func (s Scenario) ReportMesses(out io.Writer, trials []Trial) error {
	fmt.Fprintf(out, "\n%s, over a messy upstream: %d blocks, with no store and no delay\n", s.Load, messBlocks)
	columns := newColumns(out)
	fmt.Fprintln(columns, "upstream\t--lost-after\tmedian wait\tp99 wait\trepeated\tlost\twritten off")
	for _, trial := range trials {
		lostAfter := "off"
		if trial.lostAfter > 0 {
			lostAfter = strconv.FormatUint(trial.lostAfter, 10)
		}
		r := trial.result
		fmt.Fprintf(columns, "%s\t%s\t%s\t%s\t%d\t%d\t%d\n", trial.name, lostAfter, s.blocks(r.Wait.Median), s.blocks(r.Wait.P99), r.Repeated, r.Lost, r.WrittenOff)
	}
	return columns.Flush()
}

// winners names all who are within a hundredth of a block of the least.
func (s Scenario) winners(contenders []Contender, figure func(Spread) time.Duration) string {
	least := never
	for _, c := range contenders {
		least = min(least, figure(c.result.Wait))
	}
	var names []string
	for _, c := range contenders {
		if figure(c.result.Wait)-least <= s.Block/100 {
			names = append(names, c.name)
		}
	}
	return strings.Join(names, " = ")
}

func (s Scenario) table(out io.Writer, unit func(time.Duration) string, contenders []Contender) error {
	columns := newColumns(out)
	row := func(name, light, rest string) {
		if s.Load == Bursts { // Most requests come in the bursts, and would hide those of the lulls.
			name += "\t" + light
		}
		fmt.Fprintln(columns, name+"\t"+rest)
	}
	row("policy", "median wait, light load", "median wait\tp99 wait\tstill waiting\tproposals\tfill")
	for _, c := range contenders {
		r := c.result
		row(c.name, unit(r.Light.Median), fmt.Sprintf("%s\t%s\t%d\t%d\t%.0f%%", unit(r.Wait.Median), unit(r.Wait.P99), r.Left, r.Proposals, 100*r.Fill))
	}
	return columns.Flush()
}

func newColumns(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

func (s Scenario) blocks(d time.Duration) string {
	return fmt.Sprintf("%.2f", float64(d)/float64(s.Block))
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2fs", d.Seconds()) }
