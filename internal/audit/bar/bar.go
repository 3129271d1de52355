// Package bar draws a job's progress and the time left on a terminal.
package bar

import (
	"io"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/detecting-tension/detecting-tension/internal/audit"
)

const (
	// refresh is also how long a job may take without any bar.
	refresh = 100 * time.Millisecond
	steps   = 1000
	width   = 30
)

// Bar is the display of one job.
type Bar struct {
	Progress audit.Progress

	out     io.Writer
	stopped chan struct{}
	drawing sync.WaitGroup

	mu    sync.Mutex
	bar   *progressbar.ProgressBar
	drawn bool
}

// Start draws on the terminal until [Bar.Stop]. The job writes whole lines to out through the bar.
func Start(title string, terminal, out io.Writer) *Bar {
	b := &Bar{out: out, stopped: make(chan struct{})}
	b.bar = progressbar.NewOptions(steps, progressbar.OptionSetWriter(terminal), progressbar.OptionSetDescription(title), progressbar.OptionSetWidth(width))
	b.bar.StartWithoutRender()
	b.drawing.Go(func() {
		ticks := time.Tick(refresh)
		for {
			select {
			case <-b.stopped:
				return
			case <-ticks:
				b.draw()
			}
		}
	})
	return b
}

// A terminal that cannot be drawn on is no reason to fail the job, so the library's errors are dropped.
func (b *Bar) draw() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if total := b.Progress.Total.Load(); total > 0 {
		_ = b.bar.Set64(min(b.Progress.Done.Load()*steps/total, steps-1))
		b.drawn = true
	}
}

func (b *Bar) clear() {
	if b.drawn {
		_ = b.bar.Clear()
		b.drawn = false
	}
}

// Write takes the bar off the screen first, since out may be the same terminal.
func (b *Bar) Write(lines []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clear()
	return b.out.Write(lines)
}

// Stop leaves no trace of the bar.
func (b *Bar) Stop() {
	close(b.stopped)
	b.drawing.Wait()
	b.clear()
}
