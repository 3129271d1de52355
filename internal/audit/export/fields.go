package export

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

// linkType is the type of an event that points to another.
const linkType = "$>"

// name is the type or the stream of a record.
type name struct {
	text string
	// last is the text of the record before, which is mostly the same and saves an allocation.
	last string
}

func (n *name) empty() bool { return n.text == "" }

func (n *name) set(key key, value jsontext.Value) error {
	if value.Kind() != '"' {
		return fmt.Errorf("%.40q must be a string, not %.40q", key.name, value)
	}
	text := unquote(value)
	if !n.empty() && n.text != string(text) {
		return fmt.Errorf("%.40q is %.40q, but the record has already given %.40q", key.name, text, n.text)
	}
	n.last = sameOrNew(n.last, text)
	n.text = n.last
	return nil
}

// unknownMember is one that may give the stream under a name that no client uses.
type unknownMember struct {
	key  key
	text string
}

// fields collects the members of one object.
type fields struct {
	eventType, stream name
	revision          uint64
	hasRevision       bool
	id                uuid.UUID
	position          eventlog.Position
	created           time.Time
	// These hold JSON as the file has it.
	data, metadata, userMetadata []byte

	// title, summary and linkPosition come from the HTTP API.
	title, summary []byte
	linkPosition   eventlog.Position
	linked         bool

	unknown []unknownMember
	// fault is the first bad member. It matters only if the event is taken from this object.
	fault error
	used  bool
}

// reset keeps the buffers.
func (f *fields) reset() {
	if !f.used {
		return
	}
	*f = fields{
		eventType:    name{last: f.eventType.last},
		stream:       name{last: f.stream.last},
		data:         f.data[:0],
		metadata:     f.metadata[:0],
		userMetadata: f.userMetadata[:0],
		title:        f.title[:0],
		summary:      f.summary[:0],
		unknown:      f.unknown[:0],
	}
}

// set takes a member. An id, a position or a time in a form that no client
// writes is some other thing of the same name, and is passed over.
func (f *fields) set(key key, value jsontext.Value) {
	if value.Kind() == 'n' {
		return
	}
	f.used = true
	var err error
	switch key.field {
	case typeField:
		err = f.eventType.set(key, value)
	case streamField:
		err = f.stream.set(key, value)
	case revisionField:
		f.revision, f.hasRevision, err = parseRevision(key, value)
	case idField:
		if f.id == uuid.Nil {
			f.id = parseID(value)
		}
	case dataField:
		f.data = append(f.data[:0], value...)
	case metadataField:
		f.metadata = append(f.metadata[:0], value...)
	case userMetadataField:
		f.userMetadata = append(f.userMetadata[:0], value...)
	case positionField:
		f.position = cmp.Or(parsePosition(value), f.position)
	case commitField:
		f.position.Commit = cmp.Or(f.position.Commit, parseOffset(value))
	case prepareField:
		f.position.Prepare = cmp.Or(f.position.Prepare, parseOffset(value))
	case createdField:
		f.created = cmp.Or(f.created, parseTime(value))
	case titleField:
		f.title = append(f.title[:0], unquote(value)...)
	case summaryField:
		f.summary = append(f.summary[:0], unquote(value)...)
	case linkMetadataField:
		f.linkPosition = linkedPosition(unquote(value))
	default:
		f.addUnknown(key, value)
	}
	if f.fault == nil {
		f.fault = err
	}
}

func (f *fields) addUnknown(key key, value jsontext.Value) {
	if !f.stream.empty() {
		return
	}
	switch value.Kind() {
	case '"':
		f.unknown = append(f.unknown, unknownMember{key, string(unquote(value))})
	case '{':
		if key.field == streamLikeField {
			f.unknown = append(f.unknown, unknownMember{key, string(value)})
			return
		}
		for inner, text := range gjson.ParseBytes(value).ForEach {
			if text.Type == gjson.String {
				f.unknown = append(f.unknown, unknownMember{newKey(key.name + "." + inner.Str), text.Str})
			}
		}
	}
}

// unwrap returns the fields of the event that a record tells of: the record's
// own, or those of the event in it, or those of a link whose event is deleted.
func (f *fields) unwrap(event, link *fields) *fields {
	found := f
	switch {
	case !f.eventType.empty():
	case !event.eventType.empty() || event.fault != nil:
		found = event
		event.inherit(f, link.used)
	case !link.eventType.empty():
		found = link
	default:
		f.readTitle()
	}
	if string(f.summary) == linkType && found.eventType.text != linkType {
		// The HTTP API gives the time of the link, which a projection may have written much later.
		found.linked = true
		found.created = time.Time{}
		found.position = f.linkPosition
	}
	return found
}

// inherit fills an event's gaps from the record round it.
func (f *fields) inherit(record *fields, hasLink bool) {
	f.fault = cmp.Or(f.fault, record.fault)
	f.unknown = append(f.unknown, record.unknown...)
	f.stream.text = cmp.Or(f.stream.text, record.stream.text)
	f.created = cmp.Or(f.created, record.created)
	if hasLink {
		// The record's own place is that of the link.
		return
	}
	f.position = cmp.Or(f.position, record.position)
	if !f.hasRevision {
		f.revision = record.revision
		f.hasRevision = record.hasRevision
	}
}

// readTitle reads an entry of a feed that embeds nothing. Its title is REVISION@STREAM, and its summary the type.
func (f *fields) readTitle() {
	revision, stream, _ := bytes.Cut(f.title, []byte("@"))
	f.revision, f.hasRevision = parseWhole(revision)
	if f.hasRevision {
		f.stream.text = string(stream)
		f.eventType.text = string(f.summary)
	}
}

// fill overwrites an entry with the event that the fields tell of.
func (f *fields) fill(e *entry) {
	*e = entry{hasRevision: f.hasRevision, linked: f.linked}
	e.ID = f.id
	e.Type = f.eventType.text
	e.Data = parseBody(f.data)
	e.Stream = f.stream.text
	e.Revision = f.revision
	e.Created = f.created
	if len(f.userMetadata) > 0 {
		e.Metadata = parseBody(f.userMetadata)
	} else {
		e.Metadata = parseBody(f.metadata)
	}
	if f.position.Commit != 0 {
		e.Position = eventlog.Position{Commit: f.position.Commit, Prepare: cmp.Or(f.position.Prepare, f.position.Commit)}
	}
}

// checkComplete refuses a record whose export has hidden or lost something that the routes need.
func (f *fields) checkComplete(e *entry, routes *junction.Table) error {
	if e.Stream == "" {
		for _, member := range f.unknown {
			if member.key.field == streamLikeField || routes.Reads(member.text) {
				return eventlog.Problemf(`name that key "stream", or remove it to route by the type alone`,
					"the record has no stream, but %.40q is %.80q, which looks like one", member.key.name, member.text)
			}
		}
	}
	const embed = "ask for the feed with ?embed=body"
	fromFeed := len(f.summary) > 0 && len(f.title) > 0
	if fromFeed && len(f.data) == 0 && e.Type == linkType && routes.Reads(e.Stream) {
		return eventlog.Problemf(embed, "the feed links to %.80q, but does not give its type", f.title)
	}
	if fromFeed && len(f.data) == 0 && routed(routes, e, testsBody) {
		return eventlog.Problemf(embed, "a route tests the body of this %.80q, but the feed does not give it", e.Type)
	}
	if isMemoryStub(f.data) && routed(routes, e, testsBody) {
		return eventlog.Problemf("export Data.ToArray()", "a route tests the body of this %.80q, but the file has only its length: %.40q", e.Type, f.data)
	}
	return nil
}
