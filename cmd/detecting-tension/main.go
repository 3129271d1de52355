// Command detecting-tension tells a batching producer when its consumer has run dry.
// This package is wiring only, with a file a command.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

// commands has a field for each [command].
type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Run       runCommand       `cmd:"" help:"Run the service."`
	Status    statusCommand    `cmd:"" help:"Show the status of running services."`
	Suspend   suspendCommand   `cmd:"" help:"Make running services flush and hold."`
	Resume    resumeCommand    `cmd:"" help:"Make suspended services go on."`
	Install   installCommand   `cmd:"" help:"Install the junction projection, and wait until it runs."`
	Uninstall uninstallCommand `cmd:"" help:"Remove a node's junction projections, or all that it has stored."`
	Correct   correctCommand   `cmd:"" help:"Mend a count that has gone wrong."`
	Config    configCommand    `cmd:"" help:"Print the settings in force, and where each came from."`

	Verify  verifyCommand  `cmd:"" help:"Prove that the output stream is what upstream gives."`
	Explain explainCommand `cmd:"" help:"Say why the pulls around a moment were or were not tensed."`
	Replay  replayCommand  `cmd:"" help:"Print the outputs that the store's events, or a file's, would give."`
	Check   checkCommand   `cmd:"" help:"Try the settings against the store before a deployment."`

	Demo     demoCommand     `cmd:"" help:"Show the service at work, with nothing to set up."`
	Simulate simulateCommand `cmd:"" help:"Play the service's neighbours, or measure what Tensed gains."`
	Store    storeCommand    `cmd:"" help:"Run a development store, for trying producers and consumers."`

	Completion completionCommand `cmd:"" help:"Print what a shell needs to complete commands and flags."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Once the first signal has ended the context, a second one kills.
	context.AfterFunc(ctx, stop)
	app := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	completeLine(app)
	os.Exit(execute(ctx, app, os.Args[1:], os.Environ()))
}
