//go:build linux

package host

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unsafe"

	"github.com/platter-csi/platter/internal/filesystem"
	"github.com/platter-csi/platter/test/need"
)

func page83(designators ...string) []byte {
	body := strings.Join(designators, "")
	return append(binary.BigEndian.AppendUint16([]byte{0, 0x83}, uint16(len(body))), body...)
}

func designator(codeSet, kind byte, text string) string {
	return string([]byte{codeSet, kind, 0, byte(len(text))}) + text
}

var pages = []struct {
	page []byte
	want string
}{
	{page83(designator(2, 0, "pvc-1")), "pvc-1"},
	{page83(designator(2, 1, "Google  pvc-1_regional")), "pvc-1_regional"},
	{page83(designator(2, 0, "pvc-1  \x00\x00")), "pvc-1"},
	{
		page83(designator(1, 3, "\x60\x01\x02\x03wwn!"), designator(2, 0x10, "the-port"), designator(2, 0, "pvc-1")), "pvc-1",
	},
	{append(page83(designator(2, 0, "pvc-1")), "0, left in the buffer"...), "pvc-1"},
	{append(page83(), designator(2, 0, "past-the-end")...), ""},
	{page83(designator(2, 0, "pvc-10"))[:13], ""},
	{page83(designator(2, 0, "pvc-10")[:9]), ""},
	{page83(designator(2, 0, "   ")), ""},
	{[]byte("\x00\x80\x00\x05pvc-1"), ""},
	{nil, ""},
}

func TestPage83(t *testing.T) {
	for _, c := range pages {
		if got, err := parsePage83(c.page); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q gave %q, %v; want %q", c.page, got, err, c.want)
		}
	}
}

func FuzzPage83(f *testing.F) {
	for _, c := range pages {
		f.Add(c.page)
	}
	f.Fuzz(func(t *testing.T, page []byte) {
		name, err := parsePage83(page)
		if err != nil {
			return
		}
		if name == "" || strings.ContainsFunc(name, unicode.IsSpace) || !bytes.Contains(page, []byte(name)) {
			t.Fatalf("%q gave %q", page, name)
		}
		// A cut page must never pass for a disk with a shorter name.
		if short, err := parsePage83(page[:len(page)-1]); err == nil && short != name {
			t.Fatalf("%q gave %q, and %q without its last byte", page, name, short)
		}
	})
}

func namespace(blocks uint64, vendorArea string) []byte {
	data := make([]byte, 4096)
	binary.LittleEndian.PutUint64(data, blocks)
	copy(data[384:], vendorArea)
	return data
}

var namespaces = []struct {
	data []byte
	want string
}{
	{namespace(1<<21, `{"device_name":"pvc-1","disk_type":"PERSISTENT"}`), "pvc-1"},
	{namespace(1<<21, " {\n\"disk_type\": \"PERSISTENT\", \"device_name\": \"pvc-1\"}\n"), "pvc-1"},
	{namespace(0, `{"device_name":"pvc-1"}`), ""},
	{namespace(1<<21, `{"device_name":"pvc-1`), ""},
	{namespace(1<<21, `{"device_name":7}`), ""},
	{namespace(1<<21, ""), ""},
	{[]byte{1}, ""},
}

func TestNamespace(t *testing.T) {
	for i, c := range namespaces {
		if got, err := parseNamespace(c.data); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("case %d gave %q, %v; want %q", i, got, err, c.want)
		}
	}
}

func FuzzNamespace(f *testing.F) {
	for _, c := range namespaces {
		f.Add(c.data[:min(len(c.data), 512)])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if name, err := parseNamespace(data); (err == nil) == (name == "") {
			t.Fatalf("got %q, %v", name, err)
		}
	})
}

func TestCommandsHaveTheKernelsLayout(t *testing.T) {
	var scsi scsiCommand
	var nvme nvmeCommand
	got := []uintptr{
		unsafe.Sizeof(scsi), unsafe.Offsetof(scsi.data), unsafe.Offsetof(scsi.status), unsafe.Offsetof(scsi.hostStatus),
		unsafe.Sizeof(nvme), unsafe.Offsetof(nvme.data), unsafe.Offsetof(nvme.dataLength),
	}
	if want := []uintptr{88, 16, 64, 68, 72, 24, 36}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSuperblocksOfRealFilesystems(t *testing.T) {
	for _, c := range []struct {
		fsType, family filesystem.Type
		options        filesystem.Options
	}{
		{filesystem.Ext4, filesystem.Ext4, filesystem.Options{}},
		{filesystem.Ext4, filesystem.Ext4, filesystem.Options{BlockSize: 1024}},
		{filesystem.Ext3, filesystem.Ext4, filesystem.Options{}},
		{filesystem.XFS, filesystem.XFS, filesystem.Options{BlockSize: 2048}},
		{filesystem.Btrfs, filesystem.Btrfs, filesystem.Options{BlockSize: 4096}},
	} {
		t.Run(string(c.fsType), func(t *testing.T) {
			tool, args := mkfsCommand(c.fsType, c.options, false)
			need.Programs(t, tool.Name)
			image, err := os.Create(filepath.Join(t.TempDir(), "image"))
			if err != nil || image.Truncate(gib) != nil {
				t.Fatal("cannot make the image: ", err)
			}
			defer image.Close()
			if output, err := exec.Command(tool.Name, append(args, image.Name())...).CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			r := reader{file: image, size: gib, buffer: new([headLength]byte)}
			got := parseSuperblock(r.read(0, headLength))
			if !got.complete() || got.family != c.family || got.bytes != gib || got.hasErrors || got.needsReplay ||
				got.fullCheckLikely {
				t.Errorf("got %+v", got)
			}
			// mke2fs reserves descriptors for up to 1024 times the size.
			if c.fsType.Ext() && (got.growsInPlaceTo < 32*gib || got.growsInPlaceTo > 1024*gib) {
				t.Errorf("it would grow in place to %d GiB", got.growsInPlaceTo/gib)
			}
		})
	}
}

// The same bytes are laid at each place where a superblock can start, which keeps inputs small.
func FuzzSuperblock(f *testing.F) {
	huge := bytes.Repeat([]byte{0xff}, 0x200)
	for offset, magic := range map[int]string{0: "XFSB", 0x38: "\x53\xef", 0x40: "_BHRfS_M"} {
		for _, seed := range [][]byte{make([]byte, 0x200), bytes.Clone(huge)} {
			copy(seed[offset:], magic)
			f.Add(seed)
		}
	}
	f.Fuzz(func(t *testing.T, block []byte) {
		parseSuperblock(block)
		for _, offset := range []int{0, extOffset, btrfsOffset} {
			head := make([]byte, headLength)
			copy(head[offset:], block)
			s := parseSuperblock(head)
			if s.bytes < 0 || (s.family.Ext() && s.growsInPlaceTo < s.bytes) || (s.family == "" && s != superblock{}) {
				t.Fatalf("at %d: %+v", offset, s)
			}
			// Whatever else is wrong with it, a finished superblock rules out mkfs.
			if format, _ := needsFormat(Volume{}, contents{size: gib, super: s, formatMarked: true}); format && s.complete() {
				t.Fatalf("at %d: %+v would be formatted", offset, s)
			}
		}
	})
}

func TestNamespaceSizeFollowsTheFormatInUse(t *testing.T) {
	for flbas, format := range map[byte]int{0x00: 0, 0x04: 4, 0x14: 4, 0x21: 17} {
		data := namespace(1<<18, "")
		data[26], data[128+4*format+2] = flbas, 12
		if got := namespaceSize(data); got != gib {
			t.Errorf("FLBAS %#x gives %d bytes", flbas, got)
		}
	}
}
