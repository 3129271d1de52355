package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

const (
	// maxRecord is the size of the largest record in a file, and of the largest event in EventStoreDB.
	maxRecord = 16 << 20
	// maxDepth is that of encoding/json. The validator recurses.
	maxDepth = 10_000
)

// records yields the events in JSON Lines or a JSON array. A record's position
// is its number in the file, from 1, and its Data is valid until the next.
func records(file io.Reader) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		text := transform.NewReader(bufio.NewReaderSize(file, bufferSize), unicode.BOMOverride(transform.Nop))
		objects, cut := bufio.NewScanner(text), &splitter{line: 1}
		objects.Buffer(make([]byte, bufferSize), maxRecord+bufferSize)
		objects.Split(cut.split)
		var err error
		for n := uint64(1); err == nil && objects.Scan(); n++ {
			var record eventlog.Record
			record, err = parse(objects.Bytes())
			if record.Position = (eventlog.Position{Commit: n, Prepare: n}); err == nil && !yield(record, nil) {
				return
			}
		}
		if err = cmp.Or(err, objects.Err()); err != nil {
			yield(eventlog.Record{}, fmt.Errorf("line %d: %w", cut.line, err))
		}
	}
}

// splitter cuts a file into its objects, in one pass however the bytes arrive.
type splitter struct {
	// line is where the present record begins, and spanned how many line ends it holds.
	line, spanned int
	inArray       bool
	// The state of a record that has been scanned in part.
	scanned, depth int
	inString       bool
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, record []byte, err error) {
	if s.scanned == 0 {
		s.line, s.spanned = s.line+s.spanned, 0
		if advance, err = s.skip(data); err != nil {
			return 0, nil, err
		}
	}
	length, err := s.scan(data[advance:])
	switch {
	case err != nil:
		return 0, nil, err
	case max(length, s.scanned) > maxRecord:
		return 0, nil, errors.New("the record is larger than 16 MiB, or is never closed")
	case length > 0:
		return advance + length, data[advance : advance+length], nil
	case atEOF && s.scanned > 0:
		return 0, nil, errors.New("the record is never closed")
	case atEOF && s.inArray:
		return 0, nil, errors.New("the file ends before its array does")
	}
	return advance, nil, nil
}

// skip passes over what may stand between records.
func (s *splitter) skip(data []byte) (int, error) {
	for i, c := range data {
		switch {
		case c == '{':
			return i, nil
		case c == '\n':
			s.line++
		case c == '[' && !s.inArray, c == ']' && s.inArray:
			s.inArray = !s.inArray
		case c != ' ' && c != '\t' && c != '\r' && c != ',':
			line, _, _ := bytes.Cut(data[i:], []byte("\n"))
			return 0, fmt.Errorf(`expected a JSON object such as {"type":"ConsensusReached"}, found %.40q`, bytes.TrimSpace(line))
		}
	}
	return len(data), nil
}

// scan returns the length of the object that data begins with, or 0 if it needs more.
func (s *splitter) scan(data []byte) (int, error) {
	i, inString := s.scanned, s.inString
	for ; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString:
			if c == '\\' {
				i++
			} else if c == '\n' {
				return 0, errors.New("a string is not closed before the end of its line")
			}
		case c == '\n':
			s.spanned++
		case c == '{' || c == '[':
			if s.depth++; s.depth > maxDepth {
				return 0, fmt.Errorf("the record nests deeper than %d levels", maxDepth)
			}
		case c == '}' || c == ']':
			if s.depth--; s.depth == 0 {
				s.scanned, s.inString = 0, false
				return i + 1, nil
			}
		}
	}
	s.scanned, s.inString = i, inString
	return 0, nil
}

func parse(object []byte) (record eventlog.Record, err error) {
	if !gjson.ValidBytes(object) {
		return record, fmt.Errorf("the record is not valid JSON: %w", json.Unmarshal(object, new(struct{})))
	}
	gjson.ParseBytes(object).ForEach(func(key, value gjson.Result) bool {
		if value.Type == gjson.Null {
			return true
		}
		switch strings.ToLower(key.Str) {
		case "type", "eventtype":
			err = name(&record.Type, key, value)
		case "stream", "streamid":
			err = name(&record.Stream, key, value)
		case "revision":
			if record.Revision, err = strconv.ParseUint(strings.Trim(value.Raw, `"`), 10, 64); err != nil {
				err = fmt.Errorf("%q must be a whole number from 0, not %.40q", key.Str, value.Raw)
			}
		case "data":
			if record.Data = object[value.Index:][:len(value.Raw)]; value.Type == gjson.String {
				record.Data = []byte(value.Str)
			}
		}
		return err == nil
	})
	if err == nil && record.Type == "" {
		err = errors.New(`the record has no "type" or "eventType"`)
	}
	return record, err
}

func name(field *string, key, value gjson.Result) error {
	if value.Type != gjson.String {
		return fmt.Errorf("%q must be a string, not %.40q", key.Str, value.Raw)
	} else if *field != "" && *field != value.Str {
		return fmt.Errorf("%q is %.40q, but the record has already given %.40q", key.Str, value.Str, *field)
	}
	*field = value.Str
	return nil
}
