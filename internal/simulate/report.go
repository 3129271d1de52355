package simulate

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Narrate returns a [Simulation.Watch] that writes a line a block, and a heading at each change of load.
func (s Scenario) Narrate(out io.Writer) func(Block) {
	const width = 20
	var arriving float64
	return func(block Block) {
		if block.Arriving != arriving {
			arriving = block.Arriving
			if full := float64(s.Size); arriving < full {
				fmt.Fprintf(out, "\nLIGHT LOAD: about %.3g requests a block, so a proposal would take %.3gs to fill\n", arriving, full/arriving*s.Block.Seconds())
			} else {
				fmt.Fprintf(out, "\nHEAVY LOAD: about %.0f requests a block, so proposals fill and queue, and no Tensed is needed\n", arriving)
			}
		}
		filled := (block.Wait.Count*width + s.Size - 1) / s.Size
		waited, then := "", fmt.Sprintf("%d in transit", block.InTransit)
		if block.Wait.Count > 0 {
			waited = "waited " + seconds(block.Wait.Median)
		}
		if block.Cut > 0 {
			then = fmt.Sprintf("Tensed: staging cuts %d", block.Cut)
		} else if block.Tensed {
			then = "Tensed: staging is empty"
		}
		fmt.Fprintf(out, "block %-3d [%s%s] %2d/%d  %-12s  %s\n", block.Number,
			strings.Repeat("#", filled), strings.Repeat(".", width-filled), block.Wait.Count, s.Size, waited, then)
	}
}

// Summarise sets a run beside the same arrivals under the size limit alone.
func (s Scenario) Summarise(out io.Writer, result Result) error {
	fmt.Fprintf(out, "\n%d requests and %d Tensed in %s.\n", result.Wait.Count, result.Delay.Count, seconds(result.Elapsed))
	return s.table(out, seconds, []Contender{{Name: "with Tensed", Result: result}, {Name: "size alone", Result: s.Unaided(result.Elapsed)}})
}

// Report writes a comparison's results, in blocks, and says who won.
func (s Scenario) Report(out io.Writer, contenders []Contender) error {
	blocks := func(d time.Duration) string { return fmt.Sprintf("%.2f", float64(d)/float64(s.Block)) }
	fmt.Fprintf(out, "\n%s: %d requests, waits in blocks\n", s.Load, contenders[0].Result.Wait.Count)
	if err := s.table(out, blocks, contenders); err != nil {
		return err
	}
	fmt.Fprintf(out, "least median: %s\nleast p99:    %s\n",
		s.winners(contenders, func(c Contender) time.Duration { return c.Result.Wait.Median }),
		s.winners(contenders, func(c Contender) time.Duration { return c.Result.Wait.P99 }))
	for _, c := range contenders {
		if delay := c.Result.Delay; c.Policy.Tensed && delay.Count > 0 {
			fmt.Fprintf(out, "%s: %d signals, delayed by %s blocks (median) and %s (p99)", c.Name, delay.Count, blocks(delay.Median), blocks(delay.P99))
			if delay.P99 > s.Block/2 {
				fmt.Fprint(out, "; some missed their block, so try a longer --block")
			}
			fmt.Fprintln(out)
		}
	}
	return nil
}

// winners names all who are within a hundredth of a block of the least.
func (s Scenario) winners(contenders []Contender, wait func(Contender) time.Duration) string {
	least := wait(slices.MinFunc(contenders, func(a, b Contender) int { return cmp.Compare(wait(a), wait(b)) }))
	var names []string
	for _, c := range contenders {
		if wait(c)-least <= s.Block/100 {
			names = append(names, c.Name)
		}
	}
	return strings.Join(names, " = ")
}

func (s Scenario) table(out io.Writer, unit func(time.Duration) string, contenders []Contender) error {
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(name, light, rest string) {
		if s.Load == Bursts { // Most requests come in the bursts, and would hide those of the lulls.
			name += "\t" + light
		}
		fmt.Fprintln(columns, name+"\t"+rest)
	}
	row("policy", "median wait, light load", "median wait\tp99 wait\tstill waiting\tproposals\tfill")
	for _, c := range contenders {
		r := c.Result
		row(c.Name, unit(r.Light.Median), fmt.Sprintf("%s\t%s\t%d\t%d\t%.0f%%", unit(r.Wait.Median), unit(r.Wait.P99), r.Left, r.Proposals, 100*r.Fill))
	}
	return columns.Flush()
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2fs", d.Seconds()) }
