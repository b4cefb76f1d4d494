// Package sandbox runs a CSI driver on top of the emulator, and calls it as the
// sidecars and the kubelet do. The driver is Platter's own or any other
// program, and runs as child processes that are given the emulator's
// addresses and inherit no credentials.
package sandbox

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/pkg/emulator/guest"
)

// Config describes a sandbox.
type Config struct {
	Cloud emulator.Config
	// Guests gives disks data and machines block devices. It needs [guest.Isolate].
	Guests bool
	// SocketParent is where the directory for the CSI sockets goes. The default is TMPDIR.
	SocketParent string
	// Log, if set, gets what the driver prints.
	Log io.Writer
}

// Sandbox is an emulated cloud and what runs on it. Add machines and start
// services from one goroutine; the services can then be called from any.
type Sandbox struct {
	Cloud *emulator.Emulator
	// ComputeURL is the scheme and host of the Compute API.
	ComputeURL string
	// MetadataHost is the metadata server of the controller's machine.
	MetadataHost string

	config  Config
	sockets string
	started int
	undo    []func() error
}

// Start serves the emulator on the loopback interface.
func Start(config Config) (*Sandbox, error) {
	s := &Sandbox{config: config}
	if err := s.start(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sandbox) start() (err error) {
	if s.sockets, err = s.tempDir(s.config.SocketParent); err != nil {
		return err
	}
	if s.config.Guests && s.config.Cloud.Dir == "" {
		if s.config.Cloud.Dir, err = s.tempDir(""); err != nil {
			return err
		}
	}
	s.Cloud = emulator.New(s.config.Cloud)
	s.atClose(func() error { s.Cloud.Close(); return nil })
	host, err := s.serve(s.Cloud)
	s.ComputeURL, s.MetadataHost = "http://"+host, host
	return err
}

// Close stops the services and removes everything that the sandbox made.
func (s *Sandbox) Close() (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	s.undo = nil
	return err
}

func (s *Sandbox) atClose(undo func() error) { s.undo = append(s.undo, undo) }

func (s *Sandbox) tempDir(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "platter-")
	if err != nil {
		return "", err
	}
	s.atClose(func() error { return os.RemoveAll(dir) })
	return filepath.Abs(dir)
}

func (s *Sandbox) serve(handler http.Handler) (host string, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // ends at Close
	s.atClose(server.Close)
	return listener.Addr().String(), nil
}

// Machine is an instance in the sandbox.
type Machine struct {
	// ID is also its CSI node ID.
	ID, Name, Zone string
	// Guest is nil in a sandbox without guests.
	Guest *guest.Guest
	// kubelet holds the staging and target paths.
	kubelet string
}

// AddMachine adds a running instance. machineType may be empty.
func (s *Sandbox) AddMachine(name, zone, machineType string) (m *Machine, err error) {
	m = &Machine{Name: name, Zone: zone}
	spec := emulator.InstanceSpec{Name: name, Zone: zone, MachineType: machineType}
	if s.config.Guests {
		if m.kubelet, err = s.tempDir(""); err != nil {
			return nil, err
		}
		if m.Guest, err = guest.New(""); err != nil {
			return nil, err
		}
		s.atClose(m.Guest.Close)
		spec.Guest = m.Guest
	}
	m.ID, err = s.Cloud.AddInstance(spec)
	return m, err
}

// Do calls f where it sees the machine's devices and mounts.
func (m *Machine) Do(f func() error) error {
	if m.Guest == nil {
		return f()
	}
	return m.Guest.Do(f)
}
