package embedded

import (
	"bytes"
	"context"
	"iter"
	"math"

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
	// window is how many records may be passed over between two marks.
	window, passed uint64
}

const unlimited = math.MaxUint64

type page struct {
	records []eventlog.Record
	// mark, unless zero, is a position that ends a window. It is past all the records.
	mark uint64
	// end says that there was nothing more to read.
	end bool
	// missing says that the stream was never written, or is soft-deleted.
	missing bool
}

func (sc *scan) next(t *txn) (page, error) {
	var s stream
	var prefix []byte
	cursor, start := t.log.Cursor(), logKey(sc.from)
	if sc.stream != "" {
		if s = t.stream(sc.stream); s.last < 0 || s.last == deleted || s.softDeleted() {
			return page{end: true, missing: true}, s.usable()
		}
		if sc.from == eventlog.End {
			sc.from = uint64(s.last)
		}
		if !sc.backwards {
			sc.from = max(sc.from, uint64(s.first))
		}
		cursor, start, prefix = t.index.Cursor(), indexKey(s.name, sc.from), indexPrefix(s.name)
	}
	key, value := cursor.Seek(start)
	step := cursor.Next
	if sc.backwards {
		key, value = seekBack(cursor, start)
		step = cursor.Prev
	}
	var p page
	for seen, size := 0, 0; key != nil && bytes.HasPrefix(key, prefix) && sc.left > 0; key, value = step() {
		if sc.from = ordinal(key); seen == pageRecords || size >= pageBytes || p.mark != 0 {
			return p, nil
		}
		if sc.stream != "" {
			key, value = value, t.log.Get(value)
		}
		record := decode(key, value)
		if sc.backwards && s.hides(record) {
			break
		}
		if !s.hides(record) && (sc.match == nil || sc.match(record)) {
			record.Data, record.Metadata = bytes.Clone(record.Data), bytes.Clone(record.Metadata)
			p.records = append(p.records, record)
			size += len(value)
			sc.left--
		} else if sc.passed++; sc.passed == sc.window {
			p.mark, sc.passed = record.Position.Commit, 0
		}
		seen++
		sc.from++
	}
	p.end = true
	return p, nil
}

// pages holds no transaction while the caller has a page, so a slow reader delays nobody.
func (c conn) pages(ctx context.Context, sc scan) iter.Seq2[page, error] {
	return func(yield func(page, error) bool) {
		for sc := sc; ; {
			changed := c.store.nextChange()
			p, err := inTxn(ctx, c, c.store.view, sc.next)
			if !yield(p, err) || err != nil || p.end && !sc.follow {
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
