package export

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/detecting-tension/detecting-tension/eventlog"
	"github.com/detecting-tension/detecting-tension/junction"
)

const (
	// maxRecord is the size of the largest record in a file, and of the largest event in EventStoreDB.
	maxRecord = 16 << 20
	// readSize is how much is read at a time.
	readSize = 64 << 10
)

var errTooLarge = errors.New("the record is larger than 16 MiB, or is never closed")

// badRecord ends a file early, but casts no doubt on the records before it.
type badRecord struct {
	line  uint64
	cause error
}

func (b *badRecord) Error() string { return fmt.Sprintf("line %d: %v", b.line, b.cause) }

func (b *badRecord) Unwrap() error { return b.cause }

func isBadRecord(err error) bool {
	_, is := errors.AsType[*badRecord](err)
	return is
}

// text hands a file to the JSON decoder, which knows neither lines nor limits.
type text struct {
	ctx  context.Context
	from io.Reader
	// ahead is what has been read from offset on, which is on this line.
	ahead  bytes.Buffer
	offset int64
	line   uint64
}

func (t *text) Read(p []byte) (int, error) {
	if err := t.ctx.Err(); err != nil {
		return 0, err
	}
	if t.ahead.Len() > maxRecord {
		return 0, errTooLarge
	}
	n, err := t.from.Read(p[:min(len(p), readSize)])
	t.ahead.Write(p[:n])
	return n, err
}

// advance moves on to an offset that has been read.
func (t *text) advance(offset int64) {
	passed := t.ahead.Next(int(offset - t.offset))
	t.line += uint64(bytes.Count(passed, []byte("\n")))
	t.offset = offset
}

// decoder walks through the records of a file.
type decoder struct {
	json   *jsontext.Decoder
	text   text
	routes *junction.Table
	take   func(*entry) error
	// record, event and link are a record's own members, and those of the objects that a client wraps in it.
	record, event, link fields
	keys                keyCache
	streams             streamCheck
	entry               entry
	records, feeds      uint64
}

// decode calls take with each record of the file. The entry and its bytes are valid only during the call.
// It returns how many records have no stream, if others have one.
func decode(ctx context.Context, file io.Reader, routes *junction.Table, take func(*entry) error) (streamless uint64, err error) {
	d := &decoder{
		text:    text{ctx: ctx, from: asUTF8(file), line: 1},
		routes:  routes,
		take:    take,
		keys:    newKeyCache(),
		streams: streamCheck{routes: routes},
	}
	d.json = jsontext.NewDecoder(&d.text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	err = d.file()
	return d.streams.mixed(), err
}

// file reads records, and lists of them, up to the end.
func (d *decoder) file() error {
	for {
		d.text.advance(d.json.InputOffset())
		var err error
		switch d.json.PeekKind() {
		case '[':
			err = d.list(0)
		case '{':
			err = d.object(0)
		default:
			_, err = d.json.ReadValue()
			if errors.Is(err, io.EOF) {
				return nil
			}
			err = d.noObject(err)
		}
		if err != nil {
			return err
		}
	}
}

// asUTF8 follows a byte order mark. A file that begins with ASCII has none, and is spared the copying.
func asUTF8(file io.Reader) io.Reader {
	buffered := bufio.NewReaderSize(file, readSize)
	first, _ := buffered.Peek(1) // The source repeats an error at the next read.
	if len(first) == 1 && first[0] < utf8.RuneSelf {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// list reads an array of records, which is the given feed's or none's.
func (d *decoder) list(feed uint64) error {
	if err := d.delimiter(); err != nil {
		return err
	}
	for {
		d.text.advance(d.json.InputOffset())
		switch d.json.PeekKind() {
		case ']':
			return d.delimiter()
		case '{':
			if err := d.object(feed); err != nil {
				return err
			}
		default:
			_, err := d.json.ReadValue()
			return d.noObject(err)
		}
	}
}

// delimiter reads a bracket or a brace.
func (d *decoder) delimiter() error {
	_, err := d.json.ReadToken()
	return d.invalid(err)
}

// object reads a record, or an object that holds a list of them.
func (d *decoder) object(feed uint64) error {
	if err := d.delimiter(); err != nil {
		return err
	}
	d.text.advance(d.json.InputOffset() - 1)
	d.record.reset()
	d.event.reset()
	d.link.reset()
	for d.json.PeekKind() != '}' {
		key, err := d.key()
		if err != nil {
			return err
		}
		switch {
		case key.field == eventField && d.json.PeekKind() == '{':
			err = d.wrapped(&d.event)
		case key.field == linkField && d.json.PeekKind() == '{':
			err = d.wrapped(&d.link)
		case key.field.isList() && d.json.PeekKind() == '[' && d.record.eventType.empty() && feed == 0:
			return d.page(key)
		default:
			err = d.member(&d.record, key)
		}
		if err != nil {
			return err
		}
	}
	if err := d.delimiter(); err != nil {
		return err
	}
	if d.json.InputOffset()-d.text.offset > maxRecord {
		return d.bad(errTooLarge)
	}
	return d.finish(feed)
}

// page reads the list of records that comes next, and the rest of the object that holds it.
func (d *decoder) page(list key) error {
	var feed uint64
	if list.field == entriesField {
		d.feeds++
		feed = d.feeds
	}
	stream := d.record.stream.text
	line := d.text.line
	streamlessBefore := d.streams.streamless
	err := d.list(feed)
	if err == nil {
		err = d.remainingMembers(func(key key) error {
			if key.field == typeField {
				return d.bad(eventlog.Problemf("rename one of them", "%.40q makes this a list of events, but %.40q makes it one event", list.name, key.name))
			}
			value, err := d.json.ReadValue()
			if key.field == streamField && value.Kind() == '"' {
				stream = string(unquote(value))
			}
			return d.invalid(err)
		})
	}
	// A bad record would let the output before it through, so the list's own fault comes first.
	return cmp.Or(d.streams.addList(stream, line, streamlessBefore), err)
}

// wrapped reads an event that lies inside the record.
func (d *decoder) wrapped(into *fields) error {
	into.reset()
	return d.members(func(key key) error { return d.member(into, key) })
}

// members reads an object. readValue must read the value that follows each key.
func (d *decoder) members(readValue func(key) error) error {
	if err := d.delimiter(); err != nil {
		return err
	}
	return d.remainingMembers(readValue)
}

// remainingMembers is [decoder.members] for an object that has been opened.
func (d *decoder) remainingMembers(readValue func(key) error) error {
	for d.json.PeekKind() != '}' {
		key, err := d.key()
		if err != nil {
			return err
		}
		if err := readValue(key); err != nil {
			return err
		}
	}
	return d.delimiter()
}

func (d *decoder) key() (key, error) {
	quoted, err := d.json.ReadValue()
	if err != nil {
		return key{}, d.invalid(err)
	}
	return d.keys.find(quoted), nil
}

func (d *decoder) member(into *fields, key key) error {
	if key.field == positionField && d.json.PeekKind() == '{' {
		return d.position(into)
	}
	value, err := d.json.ReadValue()
	if err != nil {
		return d.invalid(err)
	}
	into.set(key, value)
	return nil
}

// position reads an object of commit and prepare.
func (d *decoder) position(into *fields) error {
	var position eventlog.Position
	err := d.members(func(key key) error {
		value, err := d.json.ReadValue()
		switch key.field {
		case commitField:
			position.Commit = parseOffset(value)
		case prepareField:
			position.Prepare = parseOffset(value)
		}
		return d.invalid(err)
	})
	into.used = true
	into.position = cmp.Or(position, into.position)
	return err
}

// finish hands over the record whose members have been read.
func (d *decoder) finish(feed uint64) error {
	found := d.record.unwrap(&d.event, &d.link)
	if found.fault != nil {
		return d.bad(found.fault)
	}
	if found.eventType.empty() {
		return d.bad(errors.New(`the record has no "type" or "eventType"`))
	}
	d.records++
	followsBareStart := d.records == 1 || d.entry.inBareStart
	found.fill(&d.entry)
	d.entry.line = d.text.line
	d.entry.number = d.records
	d.entry.feed = feed
	d.entry.inBareStart = followsBareStart && d.entry.bare()
	if err := found.checkComplete(&d.entry, d.routes); err != nil {
		// The records before this one have the same gap, so this is no bad record: none may be folded.
		return fmt.Errorf("line %d: %w", d.text.line, err)
	}
	if err := d.streams.add(&d.entry); err != nil {
		return err
	}
	return d.take(&d.entry)
}

func (d *decoder) bad(cause error) error {
	return &badRecord{line: d.text.line, cause: cause}
}

// invalid words an error of the JSON decoder, if there is one.
func (d *decoder) invalid(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, errTooLarge) {
		return d.bad(errTooLarge)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return d.bad(errors.New("the record is never closed"))
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return d.bad(fmt.Errorf("the record is not valid JSON: %w", syntax.Err))
	}
	return err
}

// noObject describes what stands where a record should begin. err is from reading it.
func (d *decoder) noObject(err error) error {
	_, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	if err != nil && !isSyntax {
		return d.invalid(err)
	}
	ahead := d.text.ahead.Bytes()
	rest := bytes.TrimLeft(ahead, " \t\r\n,")
	if len(rest) == 0 && errors.Is(err, io.ErrUnexpectedEOF) {
		return d.bad(errors.New("the file ends before its array does"))
	}
	d.text.advance(d.text.offset + int64(len(ahead)-len(rest)))
	if len(rest) == 0 || rest[0] == '{' || rest[0] == ']' {
		return d.bad(eventlog.Problemf("write one record a line with no commas, or a JSON array with a comma between each two",
			"a comma or a bracket is missing or out of place"))
	}
	// The decoder stops at the first wrong byte, and the rest of the line may be unread.
	line, _ := bufio.NewReader(io.MultiReader(&d.text.ahead, d.text.from)).ReadSlice('\n')
	return d.bad(fmt.Errorf(`expected a JSON object such as {"type":"ConsensusReached"}, found %.40q`, bytes.TrimSpace(line)))
}
