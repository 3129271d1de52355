package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/willabides/kongplete"

	"github.com/detecting-tension/detecting-tension/settings"
)

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (completionCommand) Help() string {
	return `Prints the lines that make a shell complete commands, flags and their values. Put the call in the shell's start-up file.
The shell then asks the detecting-tension that is on its PATH.

Example:

	source <(detecting-tension completion bash)
	detecting-tension completion fish | source`
}

func (completionCommand) Uses() settings.Use { return settings.Use{} }

// completionScripts make a shell run the program with the line so far in COMP_LINE.
var completionScripts = map[string]string{
	"bash": "complete -o default -C detecting-tension detecting-tension",
	"zsh": `(( $+functions[compdef] )) || { autoload -U compinit && compinit }
autoload -U +X bashcompinit && bashcompinit
complete -o default -C detecting-tension detecting-tension`,
	"fish": `complete -c detecting-tension -a '(env COMP_LINE=(commandline -cp) detecting-tension)'`,
}

func (c completionCommand) Run(_ context.Context, app *app) error {
	_, err := fmt.Fprintln(app.stdout, completionScripts[c.Shell])
	return err
}

// completeLine prints the completions and exits, if a shell has asked for them.
func completeLine(app *app) {
	parser := newParser(app, nil)
	// The parser of a real call has no enums, since kong would report only the first wrong setting.
	for _, node := range parser.Model.Children {
		keys := commandAt(node).Uses().Keys()
		for _, flag := range node.Flags {
			i := slices.IndexFunc(keys, func(key settings.Key) bool { return key.Name == flag.Name })
			if i >= 0 {
				flag.Enum = strings.Join(keys[i].Choices, ",")
			}
		}
	}
	kongplete.Complete(parser)
}
