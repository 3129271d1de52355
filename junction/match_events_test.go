package junction_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"

	"github.com/google/uuid"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/input"
	"github.com/detecting-tension/detecting-tension/junction"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// oddities makes routes and events out of the parts on which two matchers are likeliest to disagree.
type oddities struct {
	random *rand.Rand
	// base begins or ends the name of every stream but the corrections.
	base  string
	nodes []string
}

func newOddities(seed uint64, base string) oddities {
	return oddities{
		random: rand.New(rand.NewPCG(seed, 0)),
		base:   base,
		nodes:  []string{base, "7", `"];throw 1;//'\` + "`${x}\u2028</script> é😀*"},
	}
}

func (o oddities) text(choices ...string) string { return pick(o.random, choices...) }

func (o oddities) node() string { return o.text(o.nodes...) }

func (o oddities) routes() []junction.Route {
	routes := make([]junction.Route, 8)
	for i := range routes {
		route := junction.Route{
			Stream: o.text(o.base+"*", o.base+"*", o.base+"_shared", o.base+"_a-{node}", o.base+"_a-b-{node}", o.base+"_c-{node}-*", "{node}_"+o.base, o.base+"_d{node}.{node}"),
			Type:   o.text("A", "B"),
			Where:  map[string]string{},
			Input:  pick(o.random, input.Kinds()...),
		}
		paths := []string{"id", "id", "owner.id", "n", "$metadata.id", "größe", "constructor", "__proto__"}
		if route.Input != input.ConsensusReached {
			route.Each = o.text("", "", "items", "items", "$metadata.items")
			if route.Each != "" {
				paths = append(paths, ".")
			}
			route.Key = o.text("", "n", o.text(paths...))
		}
		for range pick(o.random, 0, 1, 1, 1, 2) {
			route.Where[o.text(paths...)] = o.text("{node}", "{node}", "{node}", "{node}", "x{node}", "7", "7.0", "true", "9007199254740993", "")
		}
		routes[i] = route
	}
	return routes
}

func (o oddities) stream() string {
	node := o.node()
	return o.text(o.base+"_shared", o.base+"_shared2", o.base+"_a-"+node, o.base+"_a-b-"+node, o.base+"_c-"+node+"-1-2", o.base+"_c--",
		node+"_"+o.base, o.base+"_d"+node+"."+o.node(), "detecting_tension_x_"+o.base, junction.CorrectionsStream(o.base))
}

func (o oddities) scalar() string {
	quoted, _ := json.Marshal(o.node())
	switch o.random.IntN(20) {
	case 0:
		return o.text(`"a\ud800"`, `"a\ud801"`, "\"\xff\"", "\"a\u2028b\"", `"`+strings.Repeat("é", 128+o.random.IntN(2))+`"`, `"`+strings.Repeat("k", 600)+`"`)
	case 1, 2, 3, 4:
		return o.text("7.0", "7e0", "-0", "0", "-12", "1e999", "999999999999999", "9007199254740993", "9007199254740992")
	case 5, 6, 7, 8, 9:
		return o.text("7", `"\u0037"`, `"x7"`, `""`, "true", `"true"`, "null", "{}", "[7]", `"a\"7, 7\\"`, `"$1$&"`, `"2024-01-02T03:04:05.6Z"`, `"7\u00ad"`)
	}
	return string(quoted)
}

func (o oddities) object(depth int) string {
	var fields []string
	add := func(value func() string, spellings ...string) {
		for range pick(o.random, 0, 1, 1, 1, 1, 1, 1, 2) {
			fields = append(fields, `"`+o.text(spellings...)+`"`+o.text(":", " : ")+value())
		}
	}
	add(o.scalar, "id", "id", "id", "ID", "Id", `\u0069d`)
	add(o.scalar, "n", "n", "n", "N")
	if o.random.IntN(4) == 0 {
		add(o.scalar, "größe", "GRÖßE", "constructor", "__proto__", "ıd", "itemſ")
	}
	if depth > 0 {
		add(func() string { return o.text(o.object(0), o.object(0), o.scalar()) }, "owner", "Owner")
		add(o.array, "items", "items", "Items")
	}
	return "{" + strings.Join(fields, ",") + "}"
}

func (o oddities) array() string {
	elements := make([]string, o.random.IntN(5))
	for i := range elements {
		elements[i] = o.text(o.object(0), o.object(0), o.scalar())
	}
	return "[" + strings.Join(elements, o.text(",", ",\n ")) + "]"
}

// document is most often an object, with the given fields first.
func (o oddities) document(fields string) string {
	object := `{"z":0,` + fields + `"y":1`
	if rest := o.object(1); rest == "{}" {
		object += "}"
	} else {
		object += "," + rest[1:]
	}
	switch o.random.IntN(16) {
	case 0:
		return o.text("", " ", "\xff\x00", "[]", o.scalar(), object[:o.random.IntN(len(object))], `{"id":"\u00`)
	case 1:
		return o.text("\ufeff", " \n", "\ufeff\ufeff", "\v") + object + o.text("", "\r\n", "\x00}", "}", "\u00a0")
	case 2:
		deep := strings.Repeat("[", 70) + strings.Repeat("]", 70)
		return `{"x":` + o.text("[1,]", `{"a":1, }`, "1.", "1.e1", "-01", "01", "+1", ".5", "'a'", "\"\t\"", `"\x41"`, `{"\n":1}`, "NaN", "/**/1", deep) + "," + object[1:]
	}
	return object
}

func (o oddities) event() eventlog.Event {
	kind := o.text("A", "A", "A", "B", "B", "B", "toString", "$odd", "InTransitSet", "LocalProposalStaged")
	body := o.document("")
	if kind == "InTransitSet" {
		body = o.document(`"format":2,"inTransit":` + o.text("0", "3", "-1", "1.5") + `,"reason":` + o.scalar() + ",")
	}
	context := `"` + o.text("$correlationId", "traceparent", "tracestate", "$traceId", "$spanId", "TraceParent") + `":` +
		o.text(o.scalar(), `"007"`, `"`+strings.Repeat("é", 512+o.random.IntN(2))+`"`) + ","
	metadata := o.text("", o.document(context))
	// The server shows a projection no event that is marked as JSON and is not.
	marked := json.Valid([]byte(body)) && !strings.Contains(body, "[[[") && o.random.IntN(2) == 0
	return eventlog.Event{ID: uuid.New(), Type: kind, JSON: marked, Data: []byte(body), Metadata: []byte(metadata)}
}
