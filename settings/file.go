package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/internal/smallfile"
	"github.com/detecting-tension/detecting-tension/pipe"
)

// The limits of one list and one mapping, which bound the work that aliases can ask for.
const (
	maxItems = 1000
	maxKeys  = 100
)

// file walks the settings file as YAML's nodes, which keep each value's line and its text as typed.
type file struct {
	loader *loader
	path   string
	// expanded counts the bytes of the values read, which aliases can make far more than the file's.
	expanded int
}

func (l *loader) readConfig(path string) {
	data, err := smallfile.Read(path)
	if err != nil {
		l.fault("config", "%s %v", path, err)
		return
	}
	f := &file{loader: l, path: path}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	hasSettings := false
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			l.faultAt("config", path, "%s", explainSyntax(err, data))
			return
		}
		if null(document.Content[0]) {
			continue
		}
		if hasSettings {
			l.faultAt("config", f.at(&document), "a second YAML document begins here: keep one")
			return
		}
		hasSettings = true
		f.readSettings(document.Content[0])
	}
}

func explainSyntax(err error, data []byte) string {
	// That message quotes the value, which may be a secret.
	if strings.Contains(err.Error(), "unknown anchor") {
		return "a value begins with * and names no anchor: put it in quotes"
	}
	return "is not YAML: " + strings.TrimPrefix(err.Error(), "yaml: ") + invisible(data)
}

// invisible points to the causes of a syntax error that an editor does not show.
func invisible(data []byte) string {
	at := bytes.IndexAny(data, "\t\u00a0")
	if at < 0 {
		return ""
	}
	return fmt.Sprintf("; line %d has a tab or a no-break space, where YAML wants plain spaces", 1+bytes.Count(data[:at], []byte("\n")))
}

func (f *file) readSettings(root *yaml.Node) {
	known := slices.DeleteFunc(names(f.loader.use.allKeys()), func(name string) bool { return name == "config" })
	for _, field := range f.mapping("config", "", root, append(known, routesKey, extraRoutesKey)) {
		if field.isUnset() {
			continue
		}
		switch field.name {
		case routesKey:
			f.loader.routes = f.readRoutes(field)
		case extraRoutesKey:
			f.loader.extraRoutes = f.readRoutes(field)
		default:
			key := f.loader.use.key(field.name)
			f.loader.offer(key, f.values(key, field))
		}
	}
}

func (f *file) values(key Key, field field) []value {
	node := field.value
	if key.Repeats && field.looksLikeList() {
		f.loader.faultAt(key.Name, f.at(node), `is read as the one name %q: put "- " before each item of a list, or quotes around one name`, node.Value)
		return nil
	}
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode && key.Name == "node" {
		items = f.list(key.Name, node, pipe.MaxNodes)
	} else if node.Kind == yaml.SequenceNode && key.Repeats {
		items = f.list(key.Name, node, maxItems)
	}
	var values []value
	for _, item := range items {
		if text, ok := f.scalar(key.Name, item); ok {
			values = append(values, value{text, f.at(item), byFile})
		}
	}
	return values
}

func (f *file) readRoutes(field field) routeList {
	if !f.loader.use.takes(Routes) {
		return routeList{}
	}
	items := f.list(field.name, field.value, maxItems)
	list := routeList{key: field.name, source: field.source, incomplete: len(items) == 0}
	for i, item := range items {
		faultsBefore := len(f.loader.faults)
		route := f.readRoute(fmt.Sprintf("%s[%d]", field.name, i+1), item)
		if len(f.loader.faults) > faultsBefore || f.expanded > smallfile.MaxSize {
			list.incomplete = true
			continue
		}
		list.routes = append(list.routes, route)
	}
	return list
}

func (f *file) readRoute(key string, node *yaml.Node) sourcedRoute {
	route := sourcedRoute{key: key, source: f.at(node)}
	for _, field := range f.mapping(key, key+".", node, []string{"stream", "type", "where", "key", "each", "input"}) {
		name := key + "." + field.name
		switch field.name {
		case "stream":
			route.Stream, _ = f.scalar(name, field.value)
		case "type":
			route.Type, _ = f.scalar(name, field.value)
		case "key":
			route.Key, _ = f.scalar(name, field.value)
		case "each":
			route.Each, _ = f.scalar(name, field.value)
		case "input":
			kind, _ := f.scalar(name, field.value)
			route.Input = input.Kind(kind)
		case "where":
			route.Where = map[string]string{}
			for _, test := range f.mapping(name, name+".", field.value, nil) {
				route.Where[test.name], _ = f.scalar(name+"."+test.name, test.value)
			}
		}
	}
	return route
}

type field struct {
	name, source string
	// line is the name's.
	line  int
	value *yaml.Node
}

// looksLikeList reports names on the lines below a key, with no dash and space before each. YAML joins them into one.
func (f field) looksLikeList() bool {
	isPlainScalar := f.value.Kind == yaml.ScalarNode && f.value.Style == 0
	return isPlainScalar && f.value.Line > f.line && strings.Contains(f.value.Value, " ")
}

// isUnset reports an empty value, as a template leaves one. An empty list of nodes,
// streams or routes is not that: it asks for none, and must not bring back the default.
func (f field) isUnset() bool {
	if f.value.Kind == yaml.SequenceNode {
		return f.name == extraRoutesKey && len(f.value.Content) == 0
	}
	return null(f.value) || f.value.Tag == "!!str" && f.value.Value == ""
}

// mapping gives the fields with known names, or with any if known is nil.
func (f *file) mapping(key, prefix string, node *yaml.Node, known []string) []field {
	node = resolve(node)
	if node.Kind != yaml.MappingNode {
		f.loader.faultAt(key, f.at(node), `must be pairs such as "key: value", with a space after each colon`)
		return nil
	}
	if len(node.Content) > 2*maxKeys {
		f.loader.faultAt(key, f.at(node), "has more than %d keys", maxKeys)
		return nil
	}
	var fields []field
	for pair := range slices.Chunk(node.Content, 2) {
		name, ok := f.scalar(key, pair[0])
		if !ok {
			continue
		}
		source := f.at(pair[0])
		earlier := slices.IndexFunc(fields, func(other field) bool { return other.name == name })
		switch {
		case earlier >= 0:
			f.loader.faultAt(prefix+name, source, "is already set at %s", fields[earlier].source)
		case known == nil || slices.Contains(known, name):
			fields = append(fields, field{name: name, source: source, line: pair[0].Line, value: resolve(pair[1])})
		default:
			f.refuseUnknown(prefix, name, source, known)
		}
	}
	return fields
}

func (f *file) refuseUnknown(prefix, name, source string, known []string) {
	// Without a colon and a space after the key, YAML takes the value, which may be a secret, as part of it.
	if end := strings.IndexAny(name, ":= "); end > 0 {
		name = name[:end]
	}
	if meant := suggest(name, known); meant != "" {
		f.loader.faultAt(prefix+name, source, "unknown key: did you mean \"%s: ...\"?", meant)
		return
	}
	f.loader.faultAt(prefix+name, source, "unknown key: the keys are %s", strings.Join(known, ", "))
}

func (f *file) list(key string, node *yaml.Node, most int) []*yaml.Node {
	if node.Kind != yaml.SequenceNode || len(node.Content) == 0 || len(node.Content) > most {
		f.loader.faultAt(key, f.at(node), "must be a list of 1 to %d items", most)
		return nil
	}
	return node.Content
}

func (f *file) scalar(key string, node *yaml.Node) (string, bool) {
	node = resolve(node)
	if f.expanded > smallfile.MaxSize {
		return "", false // That is a fault already.
	}
	f.expanded += len(node.Value)
	text := strings.TrimRight(node.Value, "\n") // A block scalar ends in a line break.
	if node.Style == 0 {
		text = strings.TrimSpace(text) // YAML keeps a no-break space, which text pasted from a page may end in.
	}
	switch {
	case f.expanded > smallfile.MaxSize:
		f.loader.faultAt("config", f.path, "is larger than 1 MiB with its aliases written out")
	case node.Kind != yaml.ScalarNode || !strings.HasPrefix(node.Tag, "!!"):
		f.loader.faultAt(key, f.at(node), "must be one value: put it in quotes if it begins with {, [ or !")
	case null(node):
		f.loader.faultAt(key, f.at(node), "has no value")
	case !plainFor(key, text):
		f.loader.faultAt(key, f.at(node), notPlain)
	default:
		return text, true
	}
	return "", false
}

func (f *file) at(node *yaml.Node) string { return fmt.Sprintf("%s:%d", f.path, node.Line) }

func null(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
