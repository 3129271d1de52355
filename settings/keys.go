package settings

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/detecting-tension/detecting-tension/junction"
	"github.com/detecting-tension/detecting-tension/output"
	"github.com/detecting-tension/detecting-tension/statemachine"
)

// Set is a choice of settings. Join several with |.
type Set uint

// The settings that a command can take. Every command takes config, log-level and log-format.
const (
	Store    Set = 1 << iota // store, password-file
	Node                     // node
	Routes                   // staging-stream, consensus-stream, routes
	Output                   // output-stream, output-type
	Rule                     // rule
	Junction                 // junction
	Listen                   // listen
	Token                    // token, token-file
	Notify                   // notify-url

	// Flow is all that [Settings.Flow] is made of.
	Flow = Node | Routes | Output | Rule
	// All is what the service itself takes.
	All = Store | Flow | Junction | Listen | Token | Notify
)

// Use is what a command asks of the settings. One that it does not take has no
// flag and keeps its default, whatever the environment and the file hold.
type Use struct {
	Takes Set
	// Needs is Store, Node or both, if the command cannot do without.
	Needs Set
	// DefaultNode stands in where no node is given.
	DefaultNode string
}

// Key describes a setting. Its Name is the flag's, and the key in the file.
type Key struct {
	Name        string
	Placeholder string
	Default     string
	Help        string
	// Repeats is a flag that may be repeated, a variable with commas, and a list in the file.
	Repeats bool

	set Set
}

// Variable names the setting's environment variable.
func (k Key) Variable() string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(k.Name, "-", "_"))
}

const variablePrefix = "TENSION_"

// Keys lists the settings that the command takes, but for routes, which only the file can hold.
func (u Use) Keys() []Key {
	return slices.DeleteFunc(u.allKeys(), func(key Key) bool { return !u.takes(key.set) })
}

func (u Use) takes(set Set) bool { return (u.Takes|u.Needs)&set == set }

func (u Use) allKeys() []Key {
	return []Key{
		{set: Store, Name: "store", Placeholder: "URL", Help: "The store's connection string, such as esdb://localhost:2113?tls=false."},
		{set: Store, Name: "password-file", Placeholder: "FILE", Help: "A file with the password of the user in the connection string."},
		{set: Node, Name: "node", Placeholder: "ID", Default: u.DefaultNode, Help: "This node's id, as the consensus writes it."},
		{set: Routes, Name: "staging-stream", Placeholder: "NAME", Default: junction.DefaultStagingStream, Repeats: true, Help: "A stream that staging writes. A trailing * makes a prefix."},
		{set: Routes, Name: "consensus-stream", Placeholder: "NAME", Default: junction.DefaultConsensusStream, Repeats: true, Help: "A stream that the consensus writes. A trailing * makes a prefix."},
		{set: Output, Name: "output-stream", Placeholder: "NAME", Default: output.DefaultStream, Help: "The stream of the outputs."},
		{set: Output, Name: "output-type", Placeholder: "TYPE", Default: output.DefaultType, Help: "The event type of the outputs."},
		{set: Rule, Name: "rule", Placeholder: "RULE", Default: string(statemachine.Pull), Help: "When the flow is tensed: pull or eager."},
		{set: Junction, Name: "junction", Placeholder: "MODE", Default: string(junction.Projection), Help: "Where the inputs come from: projection or direct."},
		{set: Listen, Name: "listen", Placeholder: "ADDR", Default: "127.0.0.1:8080", Help: "The service's HTTP address."},
		{set: Token, Name: "token", Placeholder: "TOKEN", Help: "The bearer token for suspend and resume."},
		{set: Token, Name: "token-file", Placeholder: "FILE", Help: "A file with that token."},
		{set: Notify, Name: "notify-url", Placeholder: "URL", Help: "Where to POST each change of state."},
		{Name: "log-level", Placeholder: "LEVEL", Default: "info", Help: "The least that is logged: debug, info, warn or error."},
		{Name: "log-format", Placeholder: "FORMAT", Default: string(LogAuto), Help: "text, json, or auto: text on a terminal and JSON elsewhere."},
		{Name: "config", Placeholder: "FILE", Help: "A YAML file of settings."},
	}
}

// suggest returns the known name that an unknown one is probably meant for, or "".
func suggest(name string, known []string) string {
	name = strings.ToLower(strings.TrimLeft(name, "-"))
	best, least := "", 3
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(name[:min(len(name), 64)], lower)
		if strings.HasPrefix(lower, name+"-") || strings.HasPrefix(lower, name+"_") {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	return best
}
