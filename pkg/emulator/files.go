package emulator

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const gib = 1 << 30

// data is the file of a disk, snapshot or image, or empty without Config.Dir.
// The file is made when it is first needed; until then the content is all zeros.
type data string

func (e *Emulator) dataOf(r Resource) data {
	if e.config.Dir == "" {
		return ""
	}
	return data(filepath.Join(e.config.Dir, r.Name+"."+strconv.FormatUint(r.ID, 10)))
}

// extend makes the file exist, at this size.
func (d data) extend(sizeGiB int64) error {
	if d == "" {
		return nil
	}
	file, err := os.OpenFile(string(d), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(sizeGiB*gib), file.Close())
}

// grow is extend for a file that exists already.
func (d data) grow(sizeGiB int64) error {
	if d == "" {
		return nil
	}
	return ignoreMissing(os.Truncate(string(d), sizeGiB*gib))
}

func (d data) remove() error {
	if d == "" {
		return nil
	}
	return ignoreMissing(os.Remove(string(d)))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// copyFrom copies only what has been written, and leaves the rest as holes.
func (d data) copyFrom(source data, sizeGiB int64) error {
	if source == "" {
		return nil
	}
	from, err := os.Open(string(source))
	if err != nil {
		return ignoreMissing(err)
	}
	defer from.Close()
	to, err := os.OpenFile(string(d), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(copyExtents(to, from), to.Truncate(sizeGiB*gib), to.Close())
}

func copyExtents(to, from *os.File) error {
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = from.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start)); err != nil {
			return err
		}
	}
}
