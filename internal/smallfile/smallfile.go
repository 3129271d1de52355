// Package smallfile reads the files that settings name: the settings file, secrets and certificates.
package smallfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
)

// MaxSize is several times the size of a system's whole bundle of certificate authorities.
const MaxSize = 1 << 20

// Read returns the whole file. Its errors are to follow a name for the file. They leave
// out the path, which may be a secret that was given in the wrong place.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, unreadable(err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, unreadable(err)
	}
	if len(content) > MaxSize {
		return nil, errors.New("is larger than 1 MiB")
	}
	return content, nil
}

func unreadable(pathErr error) error {
	return fmt.Errorf("cannot be read: %w", cmp.Or(errors.Unwrap(pathErr), pathErr))
}
