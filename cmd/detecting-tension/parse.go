package main

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/detecting-tension/detecting-tension/settings"
)

// execute runs the command that the arguments name, and returns the exit status.
func execute(ctx context.Context, app *app, args, environ []string) int {
	flags := map[string][]string{}
	parser := newParser(app, flags)
	if len(args) == 0 {
		parser.Stdout, parser.Exit = app.stderr, func(int) {}
		_, _ = parser.Parse([]string{"--help"}) // It prints the help, and then misses a command.
		return 2
	}
	call, err := parser.Parse(args)
	if err != nil {
		help := program
		if failure, ok := errors.AsType[*kong.ParseError](err); ok && failure.Context.Selected() != nil {
			help = failure.Context.Selected().FullPath()
		}
		return app.report(wrongCallf("%s\nSee %s --help.", strayURL.ReplaceAllString(err.Error(), "://..."), help))
	}
	command := commandAt(call.Selected())
	if app.settings, err = settings.Load(command.Uses(), flags, environ); err != nil {
		return app.report(wrongCallError{err})
	}
	app.log = app.logger(app.stderr)
	return app.report(command.Run(ctx, app))
}

// strayURL is all that may be secret in a message that quotes a misplaced URL.
var strayURL = regexp.MustCompile(`(?s)://.*`)

// newParser gives each command a flag for every setting that it takes. kong only
// collects their text in flags: precedence and checks belong to the settings.
func newParser(app *app, flags map[string][]string) *kong.Kong {
	return kong.Must(&commands{},
		kong.Name(program),
		kong.Description("Appends Tensed to EventStoreDB when a consumer pulls and its producer has nothing in transit."),
		kong.Vars{"version": program + " " + version()},
		kong.Writers(app.stdout, app.stderr),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 120}),
		kong.PostBuild(func(parser *kong.Kong) error {
			for _, node := range parser.Model.Children {
				for _, key := range commandAt(node).Uses().Keys() {
					node.Flags = append(node.Flags, settingFlag(key, flags))
				}
			}
			return nil
		}),
	)
}

func commandAt(node *kong.Node) command { return node.Target.Addr().Interface().(command) }

func settingFlag(key settings.Key, flags map[string][]string) *kong.Flag {
	notes := []string{"$" + key.Variable()}
	if key.Repeats {
		notes = append(notes, "repeatable")
	}
	if key.Default != "" {
		notes = append(notes, "default "+key.Default)
	}
	isSwitch := key.Placeholder == ""
	collect := func(ctx *kong.DecodeContext, _ reflect.Value) error {
		if isSwitch && ctx.Scan.Peek().Type != kong.FlagValueToken {
			flags[key.Name] = append(flags[key.Name], "true")
			return nil
		}
		token, err := ctx.Scan.PopValue(key.Name)
		if err != nil { // kong's message quotes the next argument, which may be a secret.
			return errors.New("needs a value: write --" + key.Name + "=" + key.Placeholder)
		}
		flags[key.Name] = append(flags[key.Name], token.String())
		return nil
	}
	flag := &kong.Flag{PlaceHolder: key.Placeholder, Group: &kong.Group{Key: "settings", Title: "Settings:"}}
	flag.Value = &kong.Value{
		Flag:   flag,
		Name:   key.Name,
		Help:   key.Help + " (" + strings.Join(notes, ", ") + ")",
		Mapper: kong.MapperFunc(collect),
		Tag:    &kong.Tag{},
		Target: reflect.ValueOf(new(string)).Elem(),
	}
	if isSwitch {
		flag.Target = reflect.ValueOf(new(bool)).Elem()
	}
	return flag
}
