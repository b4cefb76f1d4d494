package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/platter-csi/platter/pkg/emulator"
)

const byID = "disk/by-id"

// disk is an attached device. It is SCSI whatever the machine type, since a
// loop device cannot answer NVMe commands.
type disk struct {
	serial string
	name   string // such as sdb
	loop   *loop
	// nodes holds the whole disk and then its partitions.
	nodes []node
}

type node struct {
	partition string // its number; empty for the whole disk
	numbers   string // major:minor
}

// Attach plugs in the device under the first free name from sdb on.
func (g *Guest) Attach(device emulator.Device) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if device.File == "" {
		return errors.New("a guest needs disks that have files; set Dir in the emulator's Config")
	}
	if g.disks[device.Name] != nil {
		return fmt.Errorf("the guest already has a device %s", device.Name)
	}
	l, err := newLoop(g.root, device.File, device.ReadOnly)
	if err != nil {
		return err
	}
	d := &disk{serial: device.Name, name: g.freeName(), loop: l}
	if err := errors.Join(g.show(d, ""), g.showPartitions(d)); err != nil {
		return errors.Join(err, g.unplug(d))
	}
	g.disks[d.serial] = d
	return nil
}

// Detach pulls the device out. A filesystem still mounted on it gets I/O errors.
func (g *Guest) Detach(device emulator.Device) error { return g.with(device.Name, g.unplug) }

// Resize makes the device as large as its file now is.
func (g *Guest) Resize(device emulator.Device) error {
	return g.with(device.Name, func(d *disk) error { return d.loop.resize() })
}

// Rescan shows the partitions that were made since the disk was attached.
func (g *Guest) Rescan(deviceName string) error { return g.with(deviceName, g.showPartitions) }

// RemoveLinks removes a disk's by-id links, as if udev had missed it.
func (g *Guest) RemoveLinks(deviceName string) error {
	return g.with(deviceName, func(d *disk) error {
		var t tree
		for _, n := range d.nodes {
			for _, link := range g.links(d.serial, n.partition) {
				t.remove(link)
			}
		}
		return t.err
	})
}

// Mislink points the by-id links of deviceName, attached or not, at the
// attached disk other, as if udev had left them stale.
func (g *Guest) Mislink(deviceName, other string) error {
	return g.with(other, func(d *disk) error {
		var t tree
		for _, link := range g.links(deviceName, "") {
			t.link(link, "../../"+d.name)
		}
		return t.err
	})
}

func (g *Guest) with(deviceName string, f func(*disk) error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := g.disks[deviceName]
	if d == nil {
		return fmt.Errorf("the guest has no device %s", deviceName)
	}
	return f(d)
}

func (g *Guest) links(serial, partition string) []string {
	if partition != "" {
		serial += "-part" + partition
	}
	return []string{g.path("dev", byID, "google-"+serial), g.path("dev", byID, "scsi-0Google_PersistentDisk_"+serial)}
}

// freeName counts as the kernel does: sdb to sdz, then sdaa. The boot disk would be sda.
func (g *Guest) freeName() string {
	for index := 1; ; index++ {
		letters := ""
		for i := index; i >= 0; i = i/26 - 1 {
			letters = string(rune('a'+i%26)) + letters
		}
		if _, err := os.Lstat(g.sysPath("block", "sd"+letters)); err != nil {
			return "sd" + letters
		}
	}
}

// show adds the disk or one partition in the order of a real machine: sysfs, node, links.
func (g *Guest) show(d *disk, partition string) error {
	name, dir, source, kind := d.name, d.name, d.loop.name, "disk"
	if partition != "" {
		name += partition
		dir, source, kind = filepath.Join(dir, name), filepath.Join(source, source+"p"+partition), "partition"
	}
	// Each is made aside and then moved, so that nobody sees half of it.
	newDir, newNode := g.path("new-dir"), g.path("new-node")
	numbers, err := makeNode(newNode, source)
	if err != nil {
		return err
	}
	d.nodes = append(d.nodes, node{partition, numbers})
	var t tree
	t.mirror(newDir, dir, source)
	major, minor, _ := strings.Cut(numbers, ":")
	t.write(filepath.Join(newDir, "uevent"),
		fmt.Sprintf("MAJOR=%s\nMINOR=%s\nDEVNAME=%s\nDEVTYPE=%s\n", major, minor, name, kind))
	if partition == "" {
		t.identify(filepath.Join(newDir, "device"), d.serial)
	}
	t.check(os.Rename(newDir, g.sysPath("block", dir)))
	t.link(g.sysPath("class/block", name), "../../block/"+dir)
	t.link(g.sysPath("dev/block", numbers), "../../block/"+dir)
	t.check(os.Rename(newNode, g.path("dev", name)))
	for _, link := range g.links(d.serial, partition) {
		t.link(link, "../../"+name)
	}
	return t.err
}

// mirror fills path, which will be /sys/block/dir, with links to the real attributes of source.
func (t *tree) mirror(path, dir, source string) {
	t.mkdir(path)
	entries, err := os.ReadDir(filepath.Join("/sys", realDevices, source))
	t.check(err)
	up := strings.Repeat("../", 2+strings.Count(dir, "/"))
	for _, entry := range entries {
		if name := entry.Name(); name != "uevent" && !strings.HasPrefix(name, "loop") {
			t.link(filepath.Join(path, name), filepath.Join(up, realDevices, source, name))
		}
	}
}

// identify writes what a persistent disk answers to SCSI inquiries.
func (t *tree) identify(dir, serial string) {
	t.mkdir(dir)
	t.write(filepath.Join(dir, "vendor"), "Google  \n")
	t.write(filepath.Join(dir, "model"), "PersistentDisk  \n")
	t.write(filepath.Join(dir, "state"), "running\n")
	// Page 0x83 with one designator: ASCII, vendor-specific, for the logical unit.
	n := byte(len(serial))
	t.write(filepath.Join(dir, "vpd_pg83"), string([]byte{0, 0x83, 0, n + 4, 2, 0, 0, n})+serial)
}

func (g *Guest) showPartitions(d *disk) error {
	if err := d.loop.readPartitions(); err != nil {
		return fmt.Errorf("read the partition table of %s: %w", d.serial, err)
	}
	prefix := filepath.Join("/sys", realDevices, d.loop.name, d.loop.name+"p")
	found, err := filepath.Glob(prefix + "*")
	for _, path := range found {
		partition := strings.TrimPrefix(path, prefix)
		if !slices.ContainsFunc(d.nodes, func(n node) bool { return n.partition == partition }) {
			err = errors.Join(err, g.show(d, partition))
		}
	}
	return err
}

func (g *Guest) unplug(d *disk) error {
	delete(g.disks, d.serial)
	var t tree
	for _, n := range d.nodes {
		for _, link := range g.links(d.serial, n.partition) {
			t.remove(link)
		}
		t.remove(g.path("dev", d.name+n.partition))
		t.remove(g.sysPath("class/block", d.name+n.partition))
		t.remove(g.sysPath("dev/block", n.numbers))
	}
	t.remove(g.sysPath("block", d.name))
	t.check(d.loop.close())
	return t.err
}
