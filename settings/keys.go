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
	Routes                   // staging-stream, consensus-stream, routes, extra-routes
	Output                   // output-stream, output-type
	Rule                     // rule, lost-after
	Junction                 // junction
	Listen                   // listen
	Token                    // token, token-file
	Notify                   // notify-url
	Fleet                    // all-nodes, shard, and more than one node
	Start                    // start, in-transit
	Retain                   // retain

	// Flow is all that [Settings.Flow] is made of.
	Flow = Node | Routes | Output | Rule
	// All is what the service itself takes.
	All = Store | Flow | Junction | Listen | Token | Notify | Fleet | Start | Retain
)

// Use is what a command asks of the settings. One that it does not take has no
// flag and keeps its default, whatever the environment and the file hold.
type Use struct {
	Takes Set
	// Needs is Store, Node or both, if the command cannot do without. With Fleet, all-nodes will do for Node.
	Needs Set
	// DefaultNode stands in where no node is given.
	DefaultNode string
	// PicksNodes is a command that acts on nodes one by one. For it, --node means
	// just those nodes, whatever shard a variable or the file gives.
	PicksNodes bool
}

// Key describes a setting. Its Name is the flag's, and the key in the file.
type Key struct {
	Name        string
	Placeholder string
	Default     string
	Help        string
	// Repeats is a flag that may be repeated, and a list in the file.
	Repeats bool
	// Choices lists the values, if there are only a few.
	Choices []string

	set Set
	// listVariable takes several values, with commas between them. It is empty if there is none.
	listVariable string
}

// Variable names the setting's environment variable.
func (k Key) Variable() string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(k.Name, "-", "_"))
}

// Variables is Variable, followed by the one for a list if that is another.
func (k Key) Variables() []string {
	if k.listVariable == "" || k.listVariable == k.Variable() {
		return []string{k.Variable()}
	}
	return []string{k.Variable(), k.listVariable}
}

// IsSwitch reports whether the flag needs no value.
func (k Key) IsSwitch() bool { return k.Placeholder == "" }

const (
	variablePrefix = "TENSION_"
	// nodesVariable is apart from TENSION_NODE, where a comma is part of the id.
	nodesVariable = variablePrefix + "NODES"
)

// Keys lists the settings that the command takes, but for the lists of routes, which only the file can hold.
func (u Use) Keys() []Key {
	return slices.DeleteFunc(u.allKeys(), func(key Key) bool { return !u.takes(key.set) })
}

func (u Use) takes(set Set) bool { return (u.Takes|u.Needs)&set == set }

func (u Use) key(name string) Key {
	keys := u.allKeys()
	return keys[slices.Index(names(keys), name)]
}

func texts[T ~string](choices ...T) []string {
	var texts []string
	for _, choice := range choices {
		texts = append(texts, string(choice))
	}
	return texts
}

func (u Use) allKeys() []Key {
	return []Key{
		{set: Store, Name: "store", Placeholder: "URL", Help: "The store's connection string, such as esdb://localhost:2113?tls=false."},
		{set: Store, Name: "password-file", Placeholder: "FILE", Help: "A file with the password of the user in the connection string."},
		{set: Node, Name: "node", Placeholder: "ID", Default: u.DefaultNode, Repeats: u.takes(Fleet), listVariable: nodesVariable, Help: "A node's id, as the consensus writes it."},
		{set: Fleet, Name: "all-nodes", Default: "false", Help: "Take every node that turns up in the name of a stream."},
		{set: Fleet, Name: "shard", Placeholder: "I/N", Help: "Take only part I of N of the nodes, counted from 0."},
		{set: Routes, Name: "staging-stream", Placeholder: "NAME", Default: junction.DefaultStagingStream, Repeats: true, listVariable: variablePrefix + "STAGING_STREAM", Help: "A stream that staging writes. A trailing * makes a prefix."},
		{set: Routes, Name: "consensus-stream", Placeholder: "NAME", Default: junction.DefaultConsensusStream, Repeats: true, listVariable: variablePrefix + "CONSENSUS_STREAM", Help: "A stream that the consensus writes. A trailing * makes a prefix."},
		{set: Output, Name: "output-stream", Placeholder: "NAME", Default: output.DefaultStream, Help: "The stream of the outputs."},
		{set: Output, Name: "output-type", Placeholder: "TYPE", Default: output.DefaultType, Help: "The event type of the outputs."},
		{set: Rule, Name: "rule", Placeholder: "RULE", Default: string(statemachine.Pull), Choices: texts(statemachine.Rules()...), Help: "When the flow is tensed: pull, once or eager."},
		{set: Rule, Name: "lost-after", Placeholder: "N", Default: "0", Help: "Write off the proposals in transit after N pulls have passed one by. 0 never does."},
		{set: Start, Name: "start", Placeholder: "POINT", Default: startBeginning, Choices: texts(startBeginning, startNow), Help: "Where a new flow begins: beginning, or now for no outputs for the history."},
		{set: Start, Name: "in-transit", Placeholder: "N", Help: "With --start now, how many proposals are in transit, so that the history is not read."},
		{set: Retain, Name: "retain", Placeholder: "N", Default: "0", Help: "Keep only the last N events of the output and input streams. 0 sets no limit."},
		{set: Junction, Name: "junction", Placeholder: "MODE", Default: string(junction.Projection), Choices: texts(junction.Projection, junction.Direct), Help: "Where the inputs come from: projection or direct."},
		{set: Listen, Name: "listen", Placeholder: "ADDR", Default: "127.0.0.1:8080", Help: "The service's HTTP address."},
		{set: Token, Name: "token", Placeholder: "TOKEN", Help: "The bearer token for suspend and resume."},
		{set: Token, Name: "token-file", Placeholder: "FILE", Help: "A file with that token."},
		{set: Notify, Name: "notify-url", Placeholder: "URL", Help: "Where to POST each change of state."},
		{Name: "log-level", Placeholder: "LEVEL", Default: "info", Choices: texts("debug", "info", "warn", "error"), Help: "The least that is logged: debug, info, warn or error."},
		{Name: "log-format", Placeholder: "FORMAT", Default: string(LogAuto), Choices: texts(LogAuto, LogText, LogJSON), Help: "text, json, or auto: text on a terminal and JSON elsewhere."},
		{Name: "config", Placeholder: "FILE", Help: "A YAML file of settings."},
	}
}

const (
	// maxTypos is how many letters a name may be from the one that it is meant for.
	maxTypos = 2
	// longestName bounds the work of comparing two.
	longestName = 64
)

// suggest returns the known name that an unknown one is probably meant for, or "".
func suggest(name string, known []string) string {
	name = strings.ToLower(strings.TrimLeft(name, "-"))
	best := ""
	fewestTypos := maxTypos + 1
	for _, candidate := range known {
		typos := levenshtein.ComputeDistance(name[:min(len(name), longestName)], candidate)
		if strings.HasPrefix(candidate, name+"-") {
			typos = min(typos, maxTypos)
		}
		if typos < fewestTypos {
			best = candidate
			fewestTypos = typos
		}
	}
	return best
}
