package main

import (
	"io"
	"os"

	"github.com/detecting-tension/detecting-tension/internal/audit/bar"
)

// progress shows no bar if stdout is a pipe, whose reader would print across it.
func (a *app) progress(title string) *bar.Bar {
	if isTerminal(a.stderr) && isFileOrTerminal(a.stdout) {
		return bar.Start(title, a.stderr, a.stdout)
	}
	return bar.Start(title, io.Discard, a.stdout)
}

func isFileOrTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	if !isFile {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0
}
