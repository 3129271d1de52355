package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/internal/purge"
)

func (c uninstallCommand) purge(ctx context.Context, app *app, log eventlog.Log) error {
	plan, err := purge.Find(ctx, log, app.settings.Fleet(), scopeOf(app.settings))
	if err != nil {
		return err
	}
	printPlan(app.stdout, plan)
	if plan.Size() == 0 {
		fmt.Fprintf(app.stdout, "the store holds nothing of %s to remove\n", whom(app))
		return nil
	}
	if !c.Yes {
		if err := confirm(ctx, app); err != nil {
			return err
		}
	}
	if err := plan.Apply(ctx, log); err != nil {
		return err
	}
	fmt.Fprintf(app.stdout, "removed all %d; the deleted events leave the disk at the server's next scavenge\n", plan.Size())
	fmt.Fprintln(app.stdout, "to serve a purged node again, give run --start now")
	return nil
}

func printPlan(w io.Writer, plan purge.Plan) {
	for _, name := range plan.Projections {
		fmt.Fprintln(w, "to remove: projection", name)
	}
	for _, name := range plan.Streams {
		fmt.Fprintln(w, "to remove: stream", name)
	}
	for _, flow := range plan.Starts {
		fmt.Fprintln(w, "to remove: start point of", flow.OutputStream)
	}
	for _, kept := range plan.Kept {
		fmt.Fprintf(w, "to keep: %s: %s\n", kept.Name, kept.Why)
	}
}

func confirm(ctx context.Context, app *app) error {
	terminal, isFile := app.stdin.(*os.File)
	if !isFile || !isTerminal(terminal) {
		return wrongCallf("nothing was removed: there is no terminal to ask on, so add --yes")
	}
	fmt.Fprint(app.stderr, "This cannot be undone. Type yes to remove them: ")
	// The first Ctrl-C only ends the context, and a read of the terminal would outlast it.
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(terminal).ReadString('\n') // A read that fails is no yes.
		answers <- strings.TrimSpace(answer)
	}()
	select {
	case answer := <-answers:
		if strings.EqualFold(answer, "yes") {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("nothing was removed")
}
