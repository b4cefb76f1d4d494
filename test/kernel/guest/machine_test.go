//go:build kernel

// Package guest holds the tests that run inside QEMU; test/kernel/run starts them.
package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/platter-csi/platter/test/kubelet"
)

const (
	gib       = 1 << 30
	pod       = kubelet.Pod
	socket    = "/tmp/csi.sock"
	pluginLog = "/tmp/plugin.log"
)

var (
	must       = kubelet.Must
	eventually = kubelet.Eventually
	run        = kubelet.Run
)

func TestMain(m *testing.M) {
	if os.Getenv("PLATTER_GUEST_TESTS") == "" {
		fmt.Println("These tests run only inside the guest that test/kernel/run boots.")
		return
	}
	os.Exit(m.Run())
}

// startPlugin runs platter-node in a mount namespace of its own, as its container would.
var startPlugin = sync.OnceValue(func() error {
	log, err := os.Create(pluginLog)
	if err != nil {
		return err
	}
	cmd := exec.Command("platter-node", "--endpoint=unix:"+socket)
	cmd.Env = append(os.Environ(), "GCE_METADATA_HOST=127.0.0.1:0") // never asked, and the guest has no network
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	return cmd.Start()
})

type monitor struct {
	commands *json.Encoder
	replies  *json.Decoder
}

var connect = sync.OnceValues(func() (monitor, error) {
	ports, _ := filepath.Glob("/dev/vport*p1")
	port, err := os.OpenFile(strings.Join(ports, ""), os.O_RDWR, 0)
	if err != nil {
		return monitor{}, err
	}
	m := monitor{json.NewEncoder(port), json.NewDecoder(port)}
	return m, m.execute("qmp_capabilities", arguments{})
})

type arguments = map[string]any

func (m monitor) execute(command string, args arguments) error {
	if err := m.commands.Encode(arguments{"execute": command, "arguments": args}); err != nil {
		return err
	}
	for { // past greetings and events
		var reply struct{ Return, Error json.RawMessage }
		if err := m.replies.Decode(&reply); err != nil || reply.Return != nil {
			return err
		}
		if reply.Error != nil {
			return fmt.Errorf("%s: %s", command, reply.Error)
		}
	}
}

func qemu(t *testing.T, command string, args arguments) {
	t.Helper()
	m, err := connect()
	must(t, err)
	must(t, m.execute(command, args))
}

// disk is one of the images that QEMU was given, named disk-N.
type disk struct {
	kubelet.Volume
	t *testing.T
	// bus and target are its SCSI address.
	bus    string
	target int
}

// The power cut's disks come first, so that both boots agree on them.
var nextDisk = 10

// newDisk plugs in a blank disk.
func newDisk(t *testing.T, kind string) *disk {
	nextDisk++
	d := openDisk(t, kind, nextDisk)
	d.plug()
	return d
}

func openDisk(t *testing.T, kind string, index int) *disk {
	t.Helper()
	must(t, startPlugin())
	name := fmt.Sprint("disk-", index)
	qemu(t, "blockdev-add", arguments{
		"driver": "qcow2", "node-name": name, "file": arguments{"driver": "file", "filename": name},
	})
	return &disk{
		Volume: kubelet.Volume{
			Node:   csi.NewNodeClient(kubelet.Dial(t, socket)),
			Name:   name,
			Dir:    "/tmp/kubelet",
			FSType: kind,
			Block:  kind == "block",
		},
		t: t, bus: "scsi.0", target: index,
	}
}

func (d *disk) plug() {
	d.t.Helper()
	m, err := connect()
	must(d.t, err)
	eventually(d.t, "QEMU to let go of the last device", func() bool {
		return m.execute("device_add", arguments{
			"driver": "scsi-hd", "id": "hd-" + d.Name, "drive": d.Name, "bus": d.bus, "scsi-id": d.target,
			"vendor": "Google", "product": "PersistentDisk", "device_id": d.Name,
		}) == nil
	})
	if d.bus == "scsi.0" {
		d.awaitKernel()
	}
}

func (d *disk) unplug() {
	d.t.Helper()
	qemu(d.t, "device_del", arguments{"id": "hd-" + d.Name})
	if d.bus == "scsi.0" {
		eventually(d.t, "the disk to go", func() bool { return d.kernelName() == "" })
	}
}

// kernelName goes by the disk's address, which the product knows nothing of.
func (d *disk) kernelName() string {
	slot := map[string]string{"scsi.0": "04", "silent.0": "05"}[d.bus]
	const pattern = "/sys/bus/pci/devices/0000:00:%s.0/virtio*/host*/target*:0:%d/*/block/*"
	found, _ := filepath.Glob(fmt.Sprintf(pattern, slot, d.target))
	if len(found) == 0 {
		return ""
	}
	return filepath.Base(found[0])
}

func (d *disk) path() string { return "/dev/" + d.kernelName() }

func (d *disk) awaitKernel() {
	d.t.Helper()
	eventually(d.t, "the disk to appear", func() bool {
		file, err := os.Open(d.path())
		return err == nil && file.Close() == nil && d.kernelName() != ""
	})
}

// plugSilently plugs the disk into the controller that sends no events, and has the kernel look once.
func (d *disk) plugSilently() {
	d.t.Helper()
	d.bus = "silent.0"
	d.plug()
	const scan = "/sys/bus/pci/devices/0000:00:05.0/virtio*/host*/scsi_host/host*/scan"
	run(d.t, "sh", "-c", fmt.Sprintf("echo 0 %d 0 > $(echo %s)", d.target, scan))
	d.awaitKernel()
}

func (d *disk) resize(bytes int64) {
	qemu(d.t, "block_resize", arguments{"node-name": d.Name, "size": bytes})
}
