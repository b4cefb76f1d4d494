//go:build linux

package host

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// identify returns the device name that the disk reports. If that is the
// wanted one, the answer came from the disk just now and not from a cache.
func (d Device) identify(wanted string) (string, error) {
	if d.nvme() {
		data, err := d.identifyNamespace()
		if err != nil {
			return "", fmt.Errorf("NVMe identify: %w", err)
		}
		return parseNamespace(data)
	}
	vendor, _ := d.attribute("device/vendor") // a missing one is reported just below
	model, _ := d.attribute("device/model")
	if vendor != "Google" || model != "PersistentDisk" {
		return "", fmt.Errorf("%q %q is no persistent disk", vendor, model)
	}
	page, err := os.ReadFile(filepath.Join(sysBlock, d.name, "device/vpd_pg83"))
	if err != nil {
		return "", err
	}
	name, err := parsePage83(page)
	if err != nil || name != wanted {
		return name, err
	}
	// sysfs has the page as it was when the disk appeared. If the kernel missed
	// a detach, another disk may answer at that address by now.
	page, err = d.inquirePage83()
	switch {
	case errors.Is(err, unix.ENOTTY) || errors.Is(err, unix.EINVAL):
		return name, nil // its driver passes no SCSI commands through
	case err != nil:
		return "", fmt.Errorf("SCSI inquiry: %w", err)
	}
	return parsePage83(page)
}

// parsePage83 reads SCSI's Device Identification page (SPC-4, 7.8.6).
func parsePage83(page []byte) (string, error) {
	const (
		headerLength = 4
		ascii        = 2
		// The low six bits of the second byte: association (zero is the disk itself) and type.
		vendorSpecific, t10Vendor = 0, 1
	)
	if len(page) < headerLength || page[1] != 0x83 || len(page) < headerLength+int(binary.BigEndian.Uint16(page[2:])) {
		return "", errors.New("page 0x83 is malformed")
	}
	rest := page[headerLength:][:binary.BigEndian.Uint16(page[2:])]
	for len(rest) >= headerLength && len(rest) >= headerLength+int(rest[3]) {
		codeSet, kind, text := rest[0]&0x0f, rest[1]&0x3f, rest[headerLength:][:rest[3]]
		rest = rest[headerLength+len(text):]
		// The name has no blanks, and may follow the vendor's.
		words := strings.Fields(string(bytes.TrimRight(text, "\x00")))
		if codeSet == ascii && (kind == vendorSpecific || kind == t10Vendor) && len(words) > 0 {
			return words[len(words)-1], nil
		}
	}
	return "", errors.New("page 0x83 holds no name")
}

// parseNamespace reads NVMe's Identify Namespace data, whose vendor area holds JSON on Compute Engine.
func parseNamespace(data []byte) (string, error) {
	const vendorArea = 384
	if len(data) <= vendorArea || binary.LittleEndian.Uint64(data) == 0 {
		return "", errors.New("the namespace is inactive")
	}
	var disk struct {
		Name string `json:"device_name"`
	}
	if json.NewDecoder(bytes.NewReader(data[vendorArea:])).Decode(&disk) != nil || disk.Name == "" {
		return "", fmt.Errorf("a namespace of %d bytes without a device name", namespaceSize(data))
	}
	return disk.Name, nil
}

// namespaceSize multiplies NSZE by the block size of the format that FLBAS selects (NVM Command Set, 4.1.5.1).
func namespaceSize(data []byte) int64 {
	const flbas, formats, formatLength, lbads = 26, 128, 4, 2
	format := int(data[flbas]&0x0f | data[flbas]&0x60>>1)
	return product(binary.LittleEndian.Uint64(data), 1<<data[formats+format*formatLength+lbads])
}

// reportedSize asks the disk, and not the kernel, for its size in bytes.
func (d Device) reportedSize() (int64, error) {
	if d.nvme() {
		data, err := d.identifyNamespace()
		if err != nil {
			return 0, err
		}
		return namespaceSize(data), nil
	}
	const serviceActionIn, readCapacity, length = 0x9e, 0x10, 32
	command := []byte{serviceActionIn, readCapacity, 13: length, 15: 0}
	data, err := d.scsiRead(command, length)
	if err != nil {
		// A disk that was reset or resized fails one command to say so.
		data, err = d.scsiRead(command, length)
	}
	if err != nil {
		return 0, err
	}
	lastBlock, blockSize := binary.BigEndian.Uint64(data), binary.BigEndian.Uint32(data[8:])
	return product(lastBlock+1, uint64(blockSize)), nil
}

// scsiCommand is sg_io_hdr in <scsi/sg.h>.
type scsiCommand struct {
	interfaceID, direction  int32
	commandLength, _        uint8
	_                       uint16
	dataLength              uint32
	data, command, _        *byte
	_, _, _                 uint32
	_                       uintptr
	status, _, _, _         uint8
	hostStatus, driverState uint16
	_, _, _                 uint32
}

func (d Device) inquirePage83() ([]byte, error) {
	const inquiry, vitalProductData, length = 0x12, 1, 1024
	return d.scsiRead([]byte{inquiry, vitalProductData, 0x83, length >> 8, length & 0xff, 0}, length)
}

func (d Device) scsiRead(command []byte, length uint32) ([]byte, error) {
	const sgIO, fromDevice = 0x2285, -3
	data := make([]byte, length)
	request := scsiCommand{
		interfaceID: 'S', direction: fromDevice,
		command: &command[0], commandLength: uint8(len(command)), data: &data[0], dataLength: length,
	}
	if _, err := d.ioctl(sgIO, unsafe.Pointer(&request)); err != nil {
		return nil, err
	}
	if request.status != 0 || request.hostStatus != 0 || request.driverState != 0 {
		return nil, fmt.Errorf("status %#x, host status %#x", request.status, request.hostStatus)
	}
	return data, nil
}

// nvmeCommand is nvme_passthru_cmd in <linux/nvme_ioctl.h>.
type nvmeCommand struct {
	opcode        uint8
	_             [3]uint8
	namespace     uint32
	_             [2]uint64
	data          uint64
	_, dataLength uint32
	// Zeros ask for the namespace's data, with the kernel's own timeout: one that runs out resets the controller.
	_ [8]uint32
}

func (d Device) identifyNamespace() ([]byte, error) {
	const namespaceID, adminCommand, identify = 0x4e40, 0xc0484e41, 0x06
	id, err := d.ioctl(namespaceID, nil)
	if err != nil {
		return nil, err
	}
	data := make([]byte, 4096)
	var pinner runtime.Pinner // the command holds the address as a number
	pinner.Pin(&data[0])
	defer pinner.Unpin()
	request := nvmeCommand{
		opcode: identify, namespace: uint32(id),
		data: uint64(uintptr(unsafe.Pointer(&data[0]))), dataLength: uint32(len(data)),
	}
	status, err := d.ioctl(adminCommand, unsafe.Pointer(&request))
	if err == nil && status != 0 {
		err = fmt.Errorf("status %#x", status)
	}
	return data, err
}

func (d Device) ioctl(request uintptr, argument unsafe.Pointer) (uintptr, error) {
	file, err := os.OpenFile(d.Path(), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument))
	if errno != 0 {
		return 0, errno
	}
	return result, nil
}
