package export

import (
	"context"
	"errors"
	"io"
	"iter"
	"slices"
)

// bareRecords is how many records with only types and bodies must begin a file
// before their output flows. Nothing can move such records, and a pipe of them may never end.
const bareRecords = 10_000

// errNotAsWritten says that a file has repeats or is out of order, so that its draft does not stand.
var errNotAsWritten = errors.New("the records cannot be folded as they are written")

// draft folds a file in the order in which it is written, and keeps the output back until that has proved right.
type draft struct {
	order   *order
	repeats *repeats
	// flows is set while the output need not wait for the end of the file, and flowed once it has been.
	flows, flowed bool

	out    io.Writer
	output spool
	// writes are the sizes of the fold's writes. They are passed on as they came,
	// so that a progress bar is never drawn in the middle of a line.
	writes []int
}

func newDraft(out io.Writer) *draft {
	return &draft{order: newOrder(), repeats: newRepeats(), out: out, output: spool{limit: heldInMemory}}
}

func (d *draft) close() {
	d.repeats.close()
	d.output.close()
}

// run folds the entries, and publishes the output if they are in order and none is repeated.
// After a bad record it publishes the output so far, and returns that record's error.
func (d *draft) run(ctx context.Context, entries iter.Seq2[*entry, error], fold Fold) error {
	foldErr := fold(numbered(ctx, d.whileInOrder(entries), false), d)
	if foldErr != nil && !isBadRecord(foldErr) {
		return foldErr
	}
	repeated, err := d.repeats.find(ctx)
	if err != nil {
		return err
	}
	if repeated > 0 {
		return errNotAsWritten
	}
	if err := d.publish(); err != nil {
		return err
	}
	return foldErr
}

func (d *draft) whileInOrder(entries iter.Seq2[*entry, error]) iter.Seq2[*entry, error] {
	return func(yield func(*entry, error) bool) {
		for e, err := range entries {
			if err == nil {
				err = d.add(e)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}

func (d *draft) add(e *entry) error {
	d.flows = e.flows()
	d.flowed = d.flowed || d.flows
	d.order.add(e)
	if e.feed != 0 || d.order.stepBack() != nil {
		return errNotAsWritten
	}
	return d.repeats.add(e)
}

// Write takes the fold's output.
func (d *draft) Write(p []byte) (int, error) {
	if err := d.output.write(p); err != nil {
		return 0, err
	}
	d.writes = append(d.writes, len(p))
	if d.flows {
		return len(p), d.publish()
	}
	return len(p), nil
}

// publish passes on the output that has been kept back.
func (d *draft) publish() error {
	defer d.output.close()
	output, err := d.output.reader()
	if err != nil {
		return err
	}
	var piece []byte
	for _, size := range d.writes {
		piece = slices.Grow(piece[:0], size)[:size]
		if _, err := io.ReadFull(output, piece); err != nil {
			return err
		}
		if _, err := d.out.Write(piece); err != nil {
			return err
		}
	}
	d.writes = nil
	return nil
}
