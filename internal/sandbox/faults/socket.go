package faults

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"strings"
)

// SocketVariable is the environment variable that names the socket of one sandbox.
const SocketVariable = "PLATTER_SANDBOX"

// Socket returns the path at which Serve listens in dir.
func Socket(dir string) string { return filepath.Join(dir, "faults.sock") }

// Serve takes requests until its result is closed. Whoever may enter dir can
// send them. Dial finds the socket by itself if dir is TMPDIR/platter-*.
func (in *Injector) Serve(dir string) (io.Closer, error) {
	server := rpc.NewServer()
	if err := server.RegisterName("Faults", service{in}); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", Socket(dir))
	if err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return listener, nil
}

// Request breaks or mends something.
type Request struct {
	Fault  Fault
	Broken bool
}

type service struct{ injector *Injector }

func (s service) Set(request Request, broken *[]Fault) error {
	err := s.injector.set(request.Fault, request.Broken)
	*broken = s.injector.Broken()
	return err
}

// Client talks to a running sandbox.
type Client struct{ rpc *rpc.Client }

// Dial connects to the sandbox that SocketVariable names, or else to the only one that this user is running.
func Dial() (*Client, error) {
	socket := strings.TrimSpace(os.Getenv(SocketVariable))
	if socket == "" {
		var err error
		if socket, err = findSocket(); err != nil {
			return nil, err
		}
	}
	client, err := rpc.Dial("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("the sandbox that %s names does not answer: %w", SocketVariable, err)
	}
	return &Client{client}, nil
}

func findSocket() (string, error) {
	entries, err := os.ReadDir(os.TempDir())
	if err != nil {
		return "", err
	}
	var running []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "platter-") {
			continue
		}
		// A sandbox that was killed leaves its socket behind.
		socket := Socket(filepath.Join(os.TempDir(), entry.Name()))
		if conn, err := net.Dial("unix", socket); err == nil {
			_ = conn.Close() // nothing was sent
			running = append(running, socket)
		}
	}
	switch len(running) {
	case 0:
		return "", errors.New("this user is running no sandbox; start one with platter-sandbox serve, or make cluster")
	case 1:
		return running[0], nil
	default:
		return "", fmt.Errorf("several sandboxes are running; set %s to one of %s",
			SocketVariable, strings.Join(running, ", "))
	}
}

// Send carries out a request, and returns all that is broken afterwards.
func (c *Client) Send(request Request) (broken []Fault, err error) {
	err = c.rpc.Call("Faults.Set", request, &broken)
	return broken, err
}

// Close ends the connection, and leaves the faults as they are.
func (c *Client) Close() error { return c.rpc.Close() }
