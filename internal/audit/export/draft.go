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

// draft folds a file in the order in which it is written, while another
// goroutine decodes it. It keeps the output back, and holds the entries for a second fold.
type draft struct {
	held *holding
	// whole is set if the fold took every entry. It stops at one that is out of order.
	whole bool
	// flowed is set once output has been published early, after which there can be no second fold.
	flowed bool

	out    io.Writer
	output spool
	// writes are the sizes of the fold's writes. They are passed on as they came,
	// so that a progress bar is never drawn in the middle of a line.
	writes  []int
	allBare bool

	batches chan []byte
	// batch is what is left of the last one received.
	batch []byte
	entry entry
}

func newDraft(out io.Writer) *draft {
	return &draft{held: newHolding(), out: out, output: spool{limit: heldInMemory}, allBare: true, batches: make(chan []byte, batchesAhead)}
}

func (d *draft) close() {
	d.held.close()
	d.output.close()
}

// run folds the entries that source gives to take. Those before an error of the source are folded too.
func (d *draft) run(ctx context.Context, fold Fold, source func(ctx context.Context, take func(*entry) error) error) error {
	folding, whileFolding := errgroup.WithContext(ctx)
	folding.Go(func() error {
		if err := fold(numbered(ctx, d.whileInOrder, false), d); err != nil {
			return err
		}
		for {
			more, err := d.next()
			if !more || err != nil {
				return err
			}
		}
	})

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
		batch = pack(batch, e)
		if len(batch) < batchSize {
			return nil
		}
		return send()
	})
	sendErr := send()
	close(d.batches)
	return cmp.Or(folding.Wait(), sendErr, sourceErr)
}

func (d *draft) whileInOrder(yield func(*entry, error) bool) {
	for {
		more, err := d.next()
		if err != nil {
			yield(nil, err)
			return
		}
		if !more {
			d.whole = true
			return
		}
		if !d.held.order.asWritten() || !yield(&d.entry, nil) {
			return
		}
	}
}

// next receives an entry and holds it, or reports that there are no more.
func (d *draft) next() (bool, error) {
	for len(d.batch) == 0 {
		batch, open := <-d.batches
		if !open {
			return false, nil
		}
		d.batch = batch
	}
	size := binary.LittleEndian.Uint32(d.batch)
	packed := d.batch[:size]
	d.batch = d.batch[size:]
	unpack(packed, &d.entry)

	d.allBare = d.allBare && d.entry.bare()
	if d.allBare && d.entry.number > bareRecords {
		d.flowed = true
		return true, nil
	}
	return true, d.held.add(&d.entry, packed)
}

// Write takes the fold's output.
func (d *draft) Write(p []byte) (int, error) {
	if err := d.output.write(p); err != nil {
		return 0, err
	}
	d.writes = append(d.writes, len(p))
	if d.flowed && d.allBare {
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
