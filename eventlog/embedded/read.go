package embedded

import (
	"bytes"
	"context"
	"iter"
	"math"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// A page bounds both a reader's memory and how long it holds a transaction.
const (
	pageRecords = 1024
	pageBytes   = 1 << 20
)

// scan is a read under way. Each page moves it on.
type scan struct {
	// stream is empty for $all.
	stream string
	// from is the next revision, or position in $all, to look at.
	from      uint64
	backwards bool
	// left is how many more records are wanted.
	left uint64
	// match is nil for every record.
	match func(eventlog.Record) bool
	// follow waits at the end for more.
	follow bool
	// window is how many records may be passed over before the position reached is reported.
	window uint64
	// passed counts those since the last report.
	passed uint64
}

const unlimited = math.MaxUint64

type page struct {
	records []eventlog.Record
	// scannedTo, unless zero, is a position that ends a window. It is past all the records.
	scannedTo uint64
	// end says that there was nothing more to read.
	end bool
	// missing says that the stream was never written, or is soft-deleted.
	missing bool
}

// next reads one page.
func (sc *scan) next(t *txn) (page, error) {
	if sc.stream == "" {
		return sc.fill(t, stream{}, sc.walk(t.log.Cursor(), nil)), nil
	}
	s := t.stream(sc.stream)
	if s.last < 0 || s.last == deleted || s.softDeleted() {
		return page{end: true, missing: true}, s.usable()
	}
	if sc.from == eventlog.End {
		sc.from = uint64(s.last)
	}
	if !sc.backwards {
		sc.from = max(sc.from, uint64(s.first))
	}
	return sc.fill(t, s, sc.walk(t.index.Cursor(), indexPrefix(s.name))), nil
}

// walk yields the entries whose key has the prefix, from where the scan stands, in its direction.
func (sc *scan) walk(cursor *bbolt.Cursor, prefix []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		start := slices.Concat(prefix, logKey(sc.from))
		key, value := cursor.Seek(start)
		step := cursor.Next
		if sc.backwards {
			key, value = seekBack(cursor, start)
			step = cursor.Prev
		}
		for key != nil && bytes.HasPrefix(key, prefix) {
			if !yield(key, value) {
				return
			}
			key, value = step()
		}
	}
}

// fill makes a page from entries of the log, or of a stream's index.
func (sc *scan) fill(t *txn, s stream, entries iter.Seq2[[]byte, []byte]) page {
	var p page
	var seen, size int
	for key, value := range entries {
		if sc.left == 0 {
			break
		}
		sc.from = ordinal(key)
		if seen == pageRecords || size >= pageBytes || p.scannedTo != 0 {
			return p
		}
		if sc.stream != "" { // The index holds the record's key in the log.
			key = value
			value = t.log.Get(key)
		}
		record := decode(key, value)
		if sc.backwards && s.hides(record) {
			break
		}
		if s.hides(record) || sc.match != nil && !sc.match(record) {
			p.scannedTo = sc.pass(record)
		} else {
			record.Data = bytes.Clone(record.Data)
			record.Metadata = bytes.Clone(record.Metadata)
			p.records = append(p.records, record)
			size += len(value)
			sc.left--
		}
		seen++
		sc.from++
	}
	p.end = true
	return p
}

// pass counts a record that is not wanted. It returns its position if that ends a window, or else zero.
func (sc *scan) pass(record eventlog.Record) uint64 {
	sc.passed++
	if sc.passed != sc.window {
		return 0
	}
	sc.passed = 0
	return record.Position.Commit
}

// firstCommitAfter is the least position of a record that comes after p.
func firstCommitAfter(p eventlog.Position) uint64 {
	if p.Prepare < p.Commit {
		return p.Commit
	}
	return p.Commit + 1
}

// pages holds no transaction while the caller has a page, so a slow reader delays nobody.
func (c conn) pages(ctx context.Context, sc scan) iter.Seq2[page, error] {
	return func(yield func(page, error) bool) {
		sc := sc // The sequence can be run again.
		for {
			changed := c.store.nextChange()
			p, err := inTxn(ctx, c, c.store.view, sc.next)
			if !yield(p, err) {
				return
			}
			if err != nil || p.end && !sc.follow {
				return
			}
			if p.end {
				select {
				case <-changed:
				case <-ctx.Done():
				case <-c.life.Done():
				}
			}
		}
	}
}
