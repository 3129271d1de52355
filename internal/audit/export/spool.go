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
	buffer bytes.Buffer
	file   *os.File
	size   int64
}

func (s *spool) write(p []byte) error {
	if s.buffer.Len()+len(p) > s.limit {
		if err := s.flush(); err != nil {
			return err
		}
	}
	s.buffer.Write(p)
	s.size += int64(len(p))
	return nil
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
	if _, err := s.buffer.WriteTo(s.file); err != nil {
		return noRoom(err)
	}
	return nil
}

func noRoom(err error) error {
	return eventlog.Problemf("set TMPDIR to a folder with as much room as the file takes", "keeping the records until their order is known: %w", err)
}

// contents gives all that has been written.
func (s *spool) contents() (io.ReaderAt, error) {
	if s.file == nil {
		return bytes.NewReader(s.buffer.Bytes()), nil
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
