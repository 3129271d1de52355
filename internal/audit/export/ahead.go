package export

import (
	"context"
	"iter"
	"sync"
)

const (
	// A batch goes from the decoder to the fold when it has this many entries, or bytes of their bodies and metadata.
	batchEntries = 512
	batchBytes   = 256 << 10
	// batches is how many go round between the two.
	batches = 4
)

// batch is some entries, with their own copy of their bytes.
type batch struct {
	entries []entry
	bytes   []byte
}

func (b *batch) add(e *entry) {
	b.entries = append(b.entries, *e)
	added := &b.entries[len(b.entries)-1]
	added.Data = b.keep(e.Data)
	added.Metadata = b.keep(e.Metadata)
}

func (b *batch) keep(text []byte) []byte {
	start := len(b.bytes)
	b.bytes = append(b.bytes, text...)
	return b.bytes[start:len(b.bytes):len(b.bytes)]
}

func (b *batch) isFull() bool { return len(b.entries) == batchEntries || len(b.bytes) >= batchBytes }

// decodeAhead yields what decode gives to take, and then its error. It runs decode in a goroutine
// of its own, since that takes about as long as the fold. An entry is valid until the next is yielded.
func decodeAhead(ctx context.Context, decode func(ctx context.Context, take func(*entry) error) error) iter.Seq2[*entry, error] {
	return func(yield func(*entry, error) bool) {
		var decoding sync.WaitGroup
		defer decoding.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()

		full := make(chan batch, batches)
		empty := make(chan batch, batches)
		for range batches {
			empty <- batch{}
		}
		var err error
		decoding.Go(func() {
			defer close(full)
			filling := <-empty
			err = decode(ctx, func(e *entry) error {
				filling.add(e)
				if !filling.isFull() {
					return nil
				}
				select {
				case next := <-empty:
					full <- filling
					filling = next
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
			full <- filling
		})

		for b := range full {
			for i := range b.entries {
				if !yield(&b.entries[i], nil) {
					return
				}
			}
			empty <- batch{entries: b.entries[:0], bytes: b.bytes[:0]}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
