package settings

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// faults is the error of [Load]: all that is wrong, a line each.
type faults []string

func (f faults) Error() string { return "wrong settings:\n  " + strings.Join(f, "\n  ") }

// layer is a step of the precedence. The higher one wins.
type layer int

const (
	byDefault layer = iota
	byFile
	byVariable
	byFlag
)

const defaultSource = "default"

// value is a setting's text, and where it came from.
type value struct {
	text   string
	source string
	layer  layer
}

// loader gathers the text of the settings, and every fault on the way.
type loader struct {
	use Use
	// values has at least one for every key.
	values              map[string][]value
	routes, extraRoutes routeList
	// inForce is the routes of the flow, in order.
	inForce []sourcedRoute
	faults  faults
}

// Load reads and checks the settings that a command takes. flags holds the values
// given under each key's name, and environ is as from [os.Environ]. An error has a line for each fault.
func Load(use Use, flags map[string][]string, environ []string) (Settings, error) {
	l := &loader{use: use, values: map[string][]value{}}
	for _, key := range use.allKeys() {
		l.values[key.Name] = []value{{text: key.Default, source: defaultSource}}
	}
	for _, key := range use.Keys() {
		var values []value
		for _, text := range flags[key.Name] {
			values = append(values, value{text, "--" + key.Name, byFlag})
		}
		l.offer(key, values)
	}
	l.readVariables(environ)
	if path := l.text("config"); path != "" {
		l.readConfig(path)
	}
	settings := l.settings()
	if len(l.faults) > 0 {
		return Settings{}, l.faults
	}
	return settings, nil
}

// offer puts values in force, unless a higher layer has given some.
func (l *loader) offer(key Key, values []value) {
	if len(values) == 0 || !l.use.takes(key.set) || values[0].layer < l.values[key.Name][0].layer {
		return
	}
	if len(values) > 1 && !key.Repeats {
		l.faultAt(key.Name, values[1].source, "takes one value, and has %d", len(values))
		values = values[:1]
	}
	l.values[key.Name] = values
	for _, v := range values {
		if !plainFor(key.Name, v.text) {
			l.faultAt(key.Name, v.source, notPlain)
		}
	}
}

const notPlain = "holds a line break, a control character or bytes that are not UTF-8"

func plain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// plainFor is plain for a setting's text. A connection string may be broken across lines, which its parser joins.
func plainFor(key, text string) bool {
	if key == "store" {
		return plain(strings.Join(strings.Fields(text), ""))
	}
	return plain(text)
}

// serviceLink matches what Kubernetes injects for a service whose name begins with tension.
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST$|PORT$|PORT_)`)

// readVariables takes an empty variable as unset.
func (l *loader) readVariables(environ []string) {
	variables := map[string]string{}
	for _, pair := range environ {
		variable, text, _ := strings.Cut(pair, "=")
		if strings.HasPrefix(variable, variablePrefix) && strings.TrimSpace(text) != "" && !serviceLink.MatchString(variable) {
			variables[variable] = strings.TrimSpace(text)
		}
	}
	for _, key := range l.use.allKeys() {
		l.offer(key, l.variableValues(key, variables))
		for _, variable := range key.Variables() {
			delete(variables, variable)
		}
	}
	for _, variable := range slices.Sorted(maps.Keys(variables)) {
		l.refuseMisspelt(variable)
	}
}

func (l *loader) variableValues(key Key, variables map[string]string) []value {
	one, hasOne := variables[key.Variable()]
	list, hasList := variables[key.listVariable]
	if hasOne && hasList && key.Variable() != key.listVariable && l.use.takes(key.set) && !l.isGiven(key.Name) {
		l.faultAt(key.Name, key.listVariable, "cannot be used with %s: remove one or the other", key.Variable())
	}
	var values []value
	if hasList {
		for text := range strings.SplitSeq(list, ",") {
			values = append(values, value{strings.TrimSpace(text), key.listVariable, byVariable})
		}
		return values
	}
	if hasOne {
		values = append(values, value{one, key.Variable(), byVariable})
	}
	return values
}

// refuseMisspelt is given an unknown variable. Other programs may share the
// prefix, so it is a fault only if it is close to a setting that the command takes.
func (l *loader) refuseMisspelt(variable string) {
	name := strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(variable, variablePrefix), "_", "-"))
	if name == routesKey || name == extraRoutesKey {
		if l.use.takes(Routes) {
			l.faultAt(name, variable, "can be given only in the settings file")
		}
		return
	}
	keys := l.use.allKeys()
	meant := slices.Index(names(keys), suggest(name, names(keys)))
	if meant >= 0 && l.use.takes(keys[meant].set) {
		l.faultAt(variable, "environment", "is no setting: did you mean %s?", keys[meant].Variable())
	}
}

func names(keys []Key) []string {
	var names []string
	for _, key := range keys {
		names = append(names, key.Name)
	}
	return names
}

func (l *loader) text(key string) string { return l.values[key][0].text }

func (l *loader) source(key string) string { return l.values[key][0].source }

func (l *loader) isGiven(key string) bool { return l.values[key][0].layer > byDefault }

func (l *loader) isFlag(key string) bool { return l.values[key][0].layer == byFlag }

func (l *loader) number(key string, most uint64) uint64 {
	number, err := strconv.ParseUint(l.text(key), 10, 64)
	if err != nil || number > most {
		l.fault(key, "%q is not a whole number from 0 to %d", l.text(key), most)
		return 0
	}
	return number
}

func (l *loader) boolean(key string) bool {
	switch strings.ToLower(l.text(key)) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	}
	l.fault(key, "%q is neither true nor false", l.text(key))
	return false
}

// choose treats two keys as one setting. It returns the one that the higher
// layer gives, or the first if neither has a value, and empties the other.
func (l *loader) choose(first, second string) string {
	if l.text(second) == "" {
		return first
	}
	if l.text(first) == "" {
		return second
	}
	if l.values[first][0].layer == l.values[second][0].layer {
		l.fault(second, "cannot be used with %s (%s): remove one or the other", first, l.source(first))
	}
	if l.values[second][0].layer > l.values[first][0].layer {
		return l.override(second, first)
	}
	return l.override(first, second)
}

// override empties the loser, and returns the winner.
func (l *loader) override(winner, loser string) string {
	l.values[loser] = []value{{source: "overridden by " + l.source(winner)}}
	return winner
}

func (l *loader) fault(key, format string, args ...any) {
	l.faultAt(key, l.source(key), format, args...)
}

// faultAt's source is a flag, a variable, a file and line, or "default". It is empty for a missing setting.
func (l *loader) faultAt(key, source, format string, args ...any) {
	if source != "" {
		key += " (" + source + ")"
	}
	l.faults = append(l.faults, withoutPasswords(key+": "+fmt.Sprintf(format, args...)))
}
