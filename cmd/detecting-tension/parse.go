package main

import (
	"context"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/detecting-tension/detecting-tension/settings"
)

// execute runs the command that the arguments name, and returns the exit status.
func execute(ctx context.Context, app *app, args, environ []string) int {
	flags := map[string][]string{}
	parser := newParser(app, flags)
	if len(args) == 0 {
		parser.Stdout = app.stderr
		parser.Exit = func(int) {}
		_, _ = parser.Parse([]string{"--help"}) // It prints the help, and then misses a command.
		return exitWrongCall
	}
	call, err := parser.Parse(args)
	if err != nil {
		return app.report(explainParseError(err))
	}
	command := commandAt(call.Selected())
	app.settings, err = settings.Load(command.Uses(), flags, environ)
	if err != nil {
		return app.report(wrongCallError{err})
	}
	app.log = app.logger(app.stderr)
	return app.report(command.Run(ctx, app))
}

var afterScheme = regexp.MustCompile(`(?s)://.*`)

// withoutURL cuts off all that may be secret in a message that quotes a misplaced URL.
func withoutURL(message string) string { return afterScheme.ReplaceAllString(message, "://...") }

func explainParseError(err error) error {
	command := program
	failure, isParseError := errors.AsType[*kong.ParseError](err)
	if isParseError && failure.Context.Selected() != nil {
		command = failure.Context.Selected().FullPath()
	}
	return wrongCallf("%s\nSee %s --help.", withoutURL(err.Error()), command)
}

// newParser gives each command a flag for every setting that it takes, and collects their text in flags.
// kong could read the variables too, but it stops at the first fault, quotes secrets, and takes an empty variable as set.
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
				if slices.Contains(flowCommands, node.Name) {
					acceptFlagsOfRun(node)
				}
			}
			return nil
		}),
	)
}

// flowCommands work on the flow of a service, so they are given its flags as they stand.
var flowCommands = []string{"install", "uninstall", "verify", "explain", "correct"}

// acceptFlagsOfRun lets a command ignore the flags of run that it has no use for. Its help leaves them out.
func acceptFlagsOfRun(node *kong.Node) {
	for _, key := range (runCommand{}).Uses().Keys() {
		if slices.ContainsFunc(node.Flags, func(flag *kong.Flag) bool { return flag.Name == key.Name }) {
			continue
		}
		ignored := settingFlag(key, map[string][]string{})
		ignored.Hidden = true
		node.Flags = append(node.Flags, ignored)
	}
}

func commandAt(node *kong.Node) command { return node.Target.Addr().Interface().(command) }

func settingFlag(key settings.Key, flags map[string][]string) *kong.Flag {
	collect := func(ctx *kong.DecodeContext, _ reflect.Value) error {
		text, err := flagText(key, ctx.Scan)
		flags[key.Name] = append(flags[key.Name], text)
		return err
	}
	target := reflect.ValueOf(new(string))
	if key.IsSwitch() {
		target = reflect.ValueOf(new(bool))
	}
	flag := &kong.Flag{PlaceHolder: key.Placeholder, Group: &kong.Group{Key: "settings", Title: "Settings:"}}
	flag.Value = &kong.Value{
		Flag:   flag,
		Name:   key.Name,
		Help:   flagHelp(key),
		Mapper: kong.MapperFunc(collect),
		Tag:    &kong.Tag{},
		Target: target.Elem(),
	}
	return flag
}

func flagText(key settings.Key, scan *kong.Scanner) (string, error) {
	if key.IsSwitch() && scan.Peek().Type != kong.FlagValueToken {
		return "true", nil
	}
	token, err := scan.PopValue(key.Name)
	if err != nil { // kong's message quotes the next argument, which may be a secret.
		return "", errors.New("needs a value: write --" + key.Name + "=" + key.Placeholder)
	}
	return token.String(), nil
}

func flagHelp(key settings.Key) string {
	notes := []string{"$" + strings.Join(key.Variables(), " or $")}
	if key.Repeats {
		notes = append(notes, "repeatable")
	}
	if key.Default != "" && !key.IsSwitch() {
		notes = append(notes, "default "+key.Default)
	}
	return key.Help + " (" + strings.Join(notes, ", ") + ")"
}
