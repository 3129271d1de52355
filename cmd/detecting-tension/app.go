package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"

	"golang.org/x/term"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/settings"
)

const program = "detecting-tension"

// command is a struct whose kong tags give its own flags and arguments.
type command interface {
	// Help is the text below the summary. It ends in "Example:", a blank line and indented calls.
	Help() string
	// Uses is called before parsing, for the flags, and again after: all but Takes may depend on the arguments.
	Uses() settings.Use
	// Run's context ends at SIGINT or SIGTERM. Its error decides the exit status: see [app.report].
	Run(ctx context.Context, app *app) error
}

// app is what every command is given.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// log writes to stderr.
	log      *slog.Logger
	settings settings.Settings
}

// The exit statuses.
const (
	exitFine = 0
	// exitFailed is a failure or a finding.
	exitFailed = 1
	// exitWrongCall is a wrong call or wrong settings.
	exitWrongCall = 2
)

// errFinding is exitFailed from a command that has already said why.
var errFinding = errors.New("the command has reported a finding")

// wrongCallError is exitWrongCall.
type wrongCallError struct{ error }

func wrongCallf(format string, args ...any) error {
	return wrongCallError{fmt.Errorf(format, args...)}
}

// report prints an error with any remedy, and returns the exit status.
func (a *app) report(err error) int {
	if err == nil {
		return exitFine
	}
	if errors.Is(err, errFinding) {
		return exitFailed
	}
	cause, remedy := eventlog.Explain(err)
	fmt.Fprintf(a.stderr, "%s: %s\n", program, cause)
	if remedy != "" {
		fmt.Fprintf(a.stderr, "remedy: %s\n", remedy)
	}
	if errors.As(err, new(wrongCallError)) {
		return exitWrongCall
	}
	return exitFailed
}

// logger returns a logger by the settings, for stderr or a writer in front of it.
func (a *app) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: a.settings.LogLevel}
	format := a.settings.LogFormat
	if format == settings.LogText || format == settings.LogAuto && isTerminal(a.stderr) {
		return slog.New(slog.NewTextHandler(w, options))
	}
	return slog.New(slog.NewJSONHandler(w, options))
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// stampedVersion is set by the linker: -ldflags "-X main.stampedVersion=v1.2.3".
var stampedVersion string

func version() string {
	info, hasInfo := debug.ReadBuildInfo()
	if hasInfo && stampedVersion == "" {
		return info.Main.Version
	}
	return stampedVersion
}
