package export

import (
	"io"
	"sync/atomic"
)

// source is a file that can be read a second time. A pipe cannot go back, so a copy is kept of what it has given.
type source struct {
	file io.Reader
	// done counts the bytes of the present reading.
	done *atomic.Int64
	// err is what has ended the file. A terminal would not say so twice.
	err error

	// seeker is nil for a pipe. start is where the first reading began.
	seeker io.Seeker
	start  int64

	isCopying bool
	copied    spool
}

func newSource(file io.Reader, done *atomic.Int64) *source {
	if seeker, ok := file.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return &source{file: file, done: done, seeker: seeker, start: start}
		}
	}
	return &source{file: file, done: done, isCopying: true, copied: spool{limit: heldInMemory}}
}

func (s *source) Read(p []byte) (n int, err error) {
	if s.err != nil {
		return 0, s.err
	}
	n, s.err = s.file.Read(p)
	s.done.Add(int64(n))
	if s.isCopying {
		if err := s.copied.write(p[:n]); err != nil {
			s.err = err
		}
	}
	return n, s.err
}

// again reads the file from its start, for the last time. A pipe gives the copy, and then the rest.
func (s *source) again() (io.Reader, error) {
	if s.seeker == nil {
		s.isCopying = false
		copied, err := s.copied.reader()
		return io.MultiReader(copied, s), err
	}
	s.err = nil
	s.done.Store(0)
	_, err := s.seeker.Seek(s.start, io.SeekStart)
	return s, err
}

// close drops the copy. The file can still be read to its end, but not again.
func (s *source) close() {
	s.isCopying = false
	s.copied.close()
}
