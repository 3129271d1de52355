package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/detecting-tension/detecting-tension/junction"
)

// Fault is one thing that is wrong with the settings.
type Fault struct {
	Key string
	// Source is a flag, a variable, a file and line, or "default". It is empty for a missing setting.
	Source  string
	Message string
}

func (f Fault) String() string {
	if f.Source == "" {
		return f.Key + ": " + f.Message
	}
	return fmt.Sprintf("%s (%s): %s", f.Key, f.Source, f.Message)
}

// Faults is the error of [Load]: all that is wrong, a line each.
type Faults []Fault

func (f Faults) Error() string {
	var text strings.Builder
	text.WriteString("wrong settings:")
	for _, fault := range f {
		text.WriteString("\n  " + fault.String())
	}
	return text.String()
}

// layer is a step of the precedence. The higher one wins.
type layer int

const (
	byDefault layer = iota
	byFile
	byVariable
	byFlag
)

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
	values map[string][]value
	// routes are the file's, if routesSource is set.
	routes       []sourcedRoute
	routesSource string
	// routesBroken is a route that could not be read, and is not among them.
	routesBroken bool
	faults       Faults
}

type sourcedRoute struct {
	junction.Route
	key, source string
}

// Load reads and checks the settings that a command takes. flags holds the values
// given under each key's name, and environ is as from [os.Environ]. Any error is [Faults].
func Load(use Use, flags map[string][]string, environ []string) (Settings, error) {
	l := &loader{use: use, values: map[string][]value{}}
	for _, key := range use.allKeys() {
		l.values[key.Name] = []value{{text: key.Default, source: "default"}}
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
		if !plain(v.text) {
			l.faultAt(key.Name, v.source, notPlain)
		}
	}
}

const notPlain = "holds a line break, a control character or bytes that are not UTF-8"

func plain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// serviceLink matches what Kubernetes injects for a service whose name begins with tension.
var serviceLink = regexp.MustCompile(`_(SERVICE_HOST$|PORT$|PORT_)`)

// readVariables takes an empty variable as unset. Other programs may share the
// prefix, so an unknown name is a fault only if it is close to a known one.
func (l *loader) readVariables(environ []string) {
	keys := l.use.allKeys()
	var known []string
	for _, key := range keys {
		known = append(known, strings.TrimPrefix(key.Variable(), variablePrefix))
	}
	for _, pair := range environ {
		variable, text, _ := strings.Cut(pair, "=")
		name, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours || strings.TrimSpace(text) == "" || serviceLink.MatchString(variable) {
			continue
		}
		if i := slices.Index(known, name); i >= 0 {
			texts := []string{text}
			if keys[i].Repeats {
				texts = strings.Split(text, ",")
			}
			var values []value
			for _, text := range texts {
				values = append(values, value{strings.TrimSpace(text), variable, byVariable})
			}
			l.offer(keys[i], values)
		} else if name == "ROUTES" && l.use.takes(Routes) {
			l.faultAt("routes", variable, "can be given only in the settings file")
		} else if i := slices.Index(known, suggest(name, known)); i >= 0 && l.use.takes(keys[i].set) {
			l.faultAt(variable, "environment", "is no setting: did you mean %s?", keys[i].Variable())
		}
	}
}

func (l *loader) text(key string) string { return l.values[key][0].text }

func (l *loader) fault(key, format string, args ...any) {
	l.faultAt(key, l.values[key][0].source, format, args...)
}

func (l *loader) faultAt(key, source, format string, args ...any) {
	l.faults = append(l.faults, Fault{key, source, fmt.Sprintf(format, args...)})
}

// maxFileSize limits the settings file and each file of a secret.
const maxFileSize = 1 << 20

// readFile reads the file that a setting names. A fault leaves out the name of
// a secret's file, which may be the secret itself, given by mistake.
func (l *loader) readFile(key, shown string) ([]byte, bool) {
	var data []byte
	file, err := os.Open(l.text(key))
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1))
	}
	switch {
	case err != nil:
		l.fault(key, "%s cannot be read: %v", shown, cmp.Or(errors.Unwrap(err), err))
	case len(data) > maxFileSize:
		l.fault(key, "%s is larger than 1 MiB", shown)
	default:
		return data, true
	}
	return nil, false
}

// readSecret leaves out the BOM, the line ends and the blank lines that editors and echo add.
func (l *loader) readSecret(key string) string {
	data, ok := l.readFile(key, "the file")
	if !ok {
		return ""
	}
	data, _, err := transform.Bytes(encoding.BOMOverride(transform.Nop), data)
	lines := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	switch {
	case len(lines) == 0:
		l.fault(key, "the file is empty")
	case err != nil || len(lines) > 1 || !plain(lines[0]):
		l.fault(key, "the file must be one line of UTF-8 text, with no control character")
	default:
		return lines[0]
	}
	return ""
}
