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
// is its number in the file, from 1.
func records(file io.Reader) iter.Seq2[eventlog.Record, error] {
	return func(yield func(eventlog.Record, error) bool) {
		text := transform.NewReader(bufio.NewReaderSize(file, bufferSize), unicode.BOMOverride(transform.Nop))
		objects, cut := bufio.NewScanner(text), &splitter{line: 1}
		objects.Buffer(make([]byte, bufferSize), maxRecord+bufferSize)
		objects.Split(cut.split)
		var (
			err    error
			record eventlog.Record
		)
		for n := uint64(1); err == nil && objects.Scan(); n++ {
			stream, revision := record.Stream, record.Revision
			if record, err = parse(objects.Bytes(), cut.marks); err == nil && stream != "" && record.Stream == stream && record.Revision+1 == revision && record.Revision > 0 {
				err = fmt.Errorf("revision %d of %.80q follows revision %d: the records must be oldest first", record.Revision, stream, revision)
			}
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
	// marks are the offsets of the record's braces, and of the colons and commas of its own members.
	marks []int32
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, record []byte, err error) {
	if s.scanned == 0 {
		s.line, s.spanned, s.marks = s.line+s.spanned, 0, append(s.marks[:0], 0)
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
		if inString {
			for i < len(data) && data[i] != '"' && data[i] != '\\' && data[i] != '\n' {
				i++
			}
			if i == len(data) {
				break
			} else if data[i] == '\n' {
				return 0, errors.New("a string is not closed before the end of its line")
			} else if inString = data[i] == '\\'; inString {
				i++
			}
			continue
		}
		switch data[i] {
		case '"':
			inString = true
		case '\n':
			s.spanned++
		case ':', ',':
			if s.depth == 1 {
				s.marks = append(s.marks, int32(i))
			}
		case '{', '[':
			if s.depth++; s.depth > maxDepth {
				return 0, fmt.Errorf("the record nests deeper than %d levels", maxDepth)
			}
		case '}', ']':
			if s.depth--; s.depth == 0 {
				s.scanned, s.inString, s.marks = 0, false, append(s.marks, int32(i))
				return i + 1, nil
			}
		}
	}
	s.scanned, s.inString = i, inString
	return 0, nil
}

// parse reads an object whose members lie between the splitter's marks.
func parse(object []byte, marks []int32) (record eventlog.Record, err error) {
	if !gjson.ValidBytes(object) {
		return record, fmt.Errorf("the record is not valid JSON: %w", json.Unmarshal(object, new(struct{})))
	}
	for text := string(object); len(marks) > 2 && err == nil; marks = marks[2:] {
		key, value := unquote(strings.TrimSpace(text[marks[0]+1:marks[1]])), strings.TrimSpace(text[marks[1]+1:marks[2]])
		if value == "null" {
			continue
		}
		is := func(known string) bool { return len(key) == len(known) && strings.EqualFold(key, known) }
		switch {
		case is("type"), is("eventType"):
			err = name(&record.Type, key, value)
		case is("stream"), is("streamId"), is("eventStreamId"):
			err = name(&record.Stream, key, value)
		case is("revision"), is("eventNumber"):
			// A data frame writes 4.0 in a column with gaps.
			if record.Revision, err = strconv.ParseUint(strings.TrimSuffix(unquote(value), ".0"), 10, 64); err != nil {
				err = fmt.Errorf("%q must be a whole number from 0, not %.40q", key, value)
			}
		case is("data"):
			record.Data = []byte(unquote(value))
		}
	}
	if err == nil && record.Type == "" {
		err = errors.New(`the record has no "type" or "eventType"`)
	}
	return record, err
}

// unquote gives the text of a JSON string, and any other value as it is.
func unquote(value string) string {
	switch {
	case value[0] != '"':
		return value
	case strings.IndexByte(value, '\\') < 0:
		return value[1 : len(value)-1]
	}
	return gjson.Parse(value).Str
}

func name(field *string, key, value string) error {
	text := unquote(value)
	if value[0] != '"' {
		return fmt.Errorf("%q must be a string, not %.40q", key, value)
	} else if *field != "" && *field != text {
		return fmt.Errorf("%q is %s, but the record has already given %.40q", key, printable(value), *field)
	}
	*field = text
	return nil
}
