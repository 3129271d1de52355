package export

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// bareRecords is how many records with only types and bodies must begin a file
	// before their output flows. Nothing can move such records, and a pipe of them may never end.
	bareRecords = 10_000
	// batchSize is how many bytes of packed entries go from the decoder to the fold at a time.
	batchSize = 64 << 10
	// batchesAhead is how far the decoder may run ahead of the fold.
	batchesAhead = 8
)

// draft folds a file in the order in which it is written. One goroutine decodes the
// entries and holds them for a second fold. Another folds them, and keeps the output back.
type draft struct {
	// These belong to the goroutine that decodes.
	held *holding
	// whole is set if the fold took every entry. It gets none from the first that is out of order.
	whole bool
	// flowed is set once an entry was not held, after which there can be no second fold.
	flowed  bool
	decoded bareStart

	batches chan []byte

	// These belong to the goroutine that folds.
	folded bareStart
	out    io.Writer
	output spool
	// writes are the sizes of the fold's writes. They are passed on as they came,
	// so that a progress bar is never drawn in the middle of a line.
	writes []int
}

// bareStart follows the bare entries with which a file begins.
type bareStart struct {
	entries uint64
	ended   bool
}

func (b *bareStart) add(e *entry) {
	b.ended = b.ended || !e.bare()
	b.entries++
}

// flows reports whether the output of the last entry need not wait for the end of the file.
func (b *bareStart) flows() bool { return !b.ended && b.entries > bareRecords }

func newDraft(out io.Writer) *draft {
	return &draft{held: newHolding(), whole: true, out: out, output: spool{limit: heldInMemory}, batches: make(chan []byte, batchesAhead)}
}

func (d *draft) close() {
	d.held.close()
	d.output.close()
}

// run folds the entries that source gives to take. Those before an error of the source are folded too.
func (d *draft) run(ctx context.Context, fold Fold, source func(ctx context.Context, take func(*entry) error) error) error {
	folding, whileFolding := errgroup.WithContext(ctx)
	folding.Go(func() error { return fold(numbered(ctx, d.received, false), d) })

	var batch []byte
	send := func() error {
		select {
		case d.batches <- batch:
			batch = make([]byte, 0, batchSize+batchSize/8)
			return nil
		case <-whileFolding.Done():
			return whileFolding.Err()
		}
	}
	sourceErr := source(whileFolding, func(e *entry) error {
		start := len(batch)
		batch = pack(batch, e)
		err := d.hold(e, batch[start:])
		if err != nil || !d.whole {
			batch = batch[:start]
			return err
		}
		if len(batch) < batchSize {
			return nil
		}
		return send()
	})
	sendErr := send()
	close(d.batches)
	return cmp.Or(folding.Wait(), sendErr, sourceErr)
}

// hold keeps an entry for a second fold, unless its output flows.
func (d *draft) hold(e *entry, packed []byte) error {
	d.decoded.add(e)
	if d.decoded.flows() {
		d.flowed = true
		return nil
	}
	err := d.held.add(e, packed)
	d.whole = d.whole && d.held.order.asWritten()
	return err
}

// received yields the entries that are sent to the fold.
func (d *draft) received(yield func(*entry, error) bool) {
	var e entry
	for batch := range d.batches {
		for len(batch) > 0 {
			size := binary.LittleEndian.Uint32(batch)
			unpack(batch[:size], &e)
			batch = batch[size:]
			d.folded.add(&e)
			if !yield(&e, nil) {
				return
			}
		}
	}
}

// Write takes the fold's output.
func (d *draft) Write(p []byte) (int, error) {
	if err := d.output.write(p); err != nil {
		return 0, err
	}
	d.writes = append(d.writes, len(p))
	if d.folded.flows() {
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
