package export

import (
	"bufio"
	"bytes"
	"io"
	"os"

	"github.com/detecting-tension/detecting-tension/eventlog"
)

// spool holds bytes that are written once and then read. Those past its limit go to a temporary file.
type spool struct {
	limit  int
	buffer []byte
	file   *os.File
	size   int64
}

func (s *spool) write(p []byte) error {
	s.buffer = append(s.buffer, p...)
	s.size += int64(len(p))
	if len(s.buffer) < s.limit {
		return nil
	}
	return s.flush()
}

func (s *spool) flush() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "detecting-tension-replay-")
		if err != nil {
			return noRoom(err)
		}
		s.file = file
		// Without a name the file goes with the process, even one that is killed. Windows refuses this.
		_ = os.Remove(file.Name())
	}
	if _, err := s.file.Write(s.buffer); err != nil {
		return noRoom(err)
	}
	s.buffer = s.buffer[:0]
	return nil
}

func noRoom(err error) error {
	return eventlog.Problemf("set TMPDIR to a folder with as much room as the file takes", "keeping the records until their order is known: %w", err)
}

// contents gives all that has been written.
func (s *spool) contents() (io.ReaderAt, error) {
	if s.file == nil {
		return bytes.NewReader(s.buffer), nil
	}
	if len(s.buffer) == 0 {
		return s.file, nil
	}
	return s.file, s.flush()
}

// reader reads the contents from their start.
func (s *spool) reader() (*bufio.Reader, error) {
	contents, err := s.contents()
	if err != nil {
		return nil, err
	}
	return bufio.NewReaderSize(io.NewSectionReader(contents, 0, s.size), int(min(s.size, readSize))), nil
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	*s = spool{limit: s.limit}
}
