package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/detecting-tension/detecting-tension/junction"
)

type steadyCommand struct {
	ServerPID  int           `required:"" name:"server-pid" help:"The server's process id. It must run on this machine."`
	Rate       int           `default:"15" help:"Upstream events a second."`
	Duration   time.Duration `default:"20s" help:"How long each design is watched."`
	SoloBinary string        `help:"The binary of the processes for one node each, such as an earlier release. By default it is the one that is measured."`
}

// steadySettleTime lets the server compile the code that a design makes it run.
const steadySettleTime = 5 * time.Second

func (c steadyCommand) Run(ctx context.Context, b *bench) error {
	// Every node begins in the first block, so that a fleet owes what its nodes' own processes do.
	h := b.history
	active := h.shape.Active
	h.shape.Active = h.shape.Nodes
	if err := b.bare.write(ctx, h.writes(1, true)); err != nil {
		return err
	}
	h.shape.Active = active

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "DESIGN\tSERVER CPU\tSERVICE CPU\tSERVICE MiB")
	for _, mode := range []junction.Mode{junction.Projection, junction.Direct} {
		designs := map[string][]variant{"fleet": {{junction: mode, key: defaultKey}}}
		for _, n := range h.nodes {
			designs["processes"] = append(designs["processes"], variant{junction: mode, node: n.id, binary: c.SoloBinary})
		}
		for _, design := range []string{"fleet", "processes"} {
			cost, err := c.measure(ctx, b, designs[design])
			if err != nil {
				return fmt.Errorf("%s, %s: %w", design, mode, err)
			}
			fmt.Fprintf(table, "%s, %s\t%s\n", design, mode, cost)
		}
	}
	nobody, err := c.watch(ctx, b, nil)
	if err != nil {
		return err
	}
	fmt.Fprintf(table, "upstream alone\t%s\n", nobody)
	fmt.Printf("%d nodes, %d events a second; CPU in shares of one core\n", len(h.nodes), c.Rate)
	return table.Flush()
}

type cost struct{ serverCPU, serviceCPU, serviceMiB float64 }

func (c cost) String() string {
	return fmt.Sprintf("%.1f%%\t%.1f%%\t%.0f", 100*c.serverCPU, 100*c.serviceCPU, c.serviceMiB)
}

// measure runs a process for each variant under the load, and checks their outputs.
func (c steadyCommand) measure(ctx context.Context, b *bench, variants []variant) (measured cost, err error) {
	e := &entry{outputs: b.outputPrefix()}
	var services []*service
	defer func() {
		for i, s := range services {
			s.kill()
			err = errors.Join(err, b.uninstall(context.WithoutCancel(ctx), variants[i], e.outputs))
		}
	}()
	for _, v := range variants {
		s, err := b.launch(ctx, v, e.outputs)
		if err != nil {
			return cost{}, err
		}
		services = append(services, s)
	}
	e.service = services[0]

	if err := errors.Join(b.awaitOutputs(ctx, e), c.load(ctx, b, steadySettleTime)); err != nil {
		return cost{}, err
	}
	measured, err = c.watch(ctx, b, services)
	if err != nil {
		return cost{}, err
	}
	if err := b.awaitOutputs(ctx, e); err != nil {
		return cost{}, err
	}
	_, err = b.check(ctx, e.outputs)
	return measured, err
}

func (c steadyCommand) watch(ctx context.Context, b *bench, services []*service) (cost, error) {
	used := func() (server, service time.Duration) {
		for _, s := range services {
			service += cpuTime(s.process.Pid)
		}
		return cpuTime(c.ServerPID), service
	}
	began := time.Now()
	serverBefore, serviceBefore := used()
	err := c.load(ctx, b, c.Duration)
	serverAfter, serviceAfter := used()
	elapsed := float64(time.Since(began))

	measured := cost{serverCPU: float64(serverAfter-serverBefore) / elapsed, serviceCPU: float64(serviceAfter-serviceBefore) / elapsed}
	for _, s := range services {
		measured.serviceMiB += s.peakMiB()
	}
	return measured, err
}

// load writes blocks at the rate.
func (c steadyCommand) load(ctx context.Context, b *bench, duration time.Duration) error {
	h := b.history
	blocks := time.NewTicker(time.Duration(h.shape.perBlock()) * time.Second / time.Duration(max(1, c.Rate)))
	defer blocks.Stop()
	for end := time.Now().Add(duration); time.Now().Before(end); <-blocks.C {
		if err := b.append(ctx, h.block(h.shape.Tensed)...); err != nil {
			return err
		}
	}
	return nil
}
