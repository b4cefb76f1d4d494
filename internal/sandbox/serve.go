package sandbox

import (
	"context"
	"errors"
	"io"
	"text/template"

	"github.com/platter-csi/platter/internal/sandbox/faults"
	"github.com/platter-csi/platter/pkg/emulator"
)

var banner = template.Must(template.New("").Parse(
	`Platter is running on an emulated Compute Engine. Press Ctrl-C to stop it and drop its disks.

  CSI controller   {{.Controller.Endpoint}}
  CSI node         {{.Node.Endpoint}}
  Node ID          {{.Node.Machine.ID}}
  Compute API      {{.Sandbox.ComputeURL}}
  Metadata server  {{.Sandbox.MetadataHost}}
  Faults           {{.Faults}}

{{if .NoGuests}}The node service cannot stage volumes, because {{.NoGuests}}.
{{else}}Its mounts are private to the node service, and go when it stops.
{{end}}
Try, as the same user:
  platter-sandbox break zone us-central1-b
  echo 'allowed-zones: {{.Node.Machine.Zone}}' > sanity-parameters.yaml
  csi-sanity --csi.testvolumeparameters=sanity-parameters.yaml \
    --csi.controllerendpoint={{.Controller.Endpoint}} \
    --csi.endpoint={{.Node.Endpoint}}
  curl {{.Sandbox.ComputeURL}}/compute/v1/projects/{{.Sandbox.Cloud.Project}}/aggregated/disks
`))

// Serve runs Platter's controller and one node until ctx ends, and prints their
// endpoints. noGuests is the result of guest.Isolate.
func Serve(ctx context.Context, config Config, noGuests error, out io.Writer) (err error) {
	platter, err := Platter()
	if err != nil {
		return err
	}
	config.Guests = noGuests == nil
	s, err := Start(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	controller, node, err := s.StartDriver(ctx, platter, "")
	if err != nil {
		return err
	}
	if err := s.serveFaults(node.Machine); err != nil {
		return err
	}
	err = banner.Execute(out, map[string]any{
		"Sandbox": s, "Controller": controller, "Node": node, "NoGuests": noGuests, "Faults": faults.Socket(s.sockets),
	})
	if err != nil {
		return err
	}
	select { // Close reports a service that failed
	case <-ctx.Done():
	case <-controller.exited:
	case <-node.exited:
	}
	return nil
}

func (s *Sandbox) serveFaults(m *Machine) error {
	setPower := func(on bool) error {
		if on {
			return s.Cloud.StartInstance(m.ID)
		}
		return s.Cloud.StopInstance(m.ID)
	}
	server, err := faults.New(s.Cloud, faults.Machine{Name: m.Name, Zone: m.Zone, SetPower: setPower}).Serve(s.sockets)
	if err == nil {
		s.atClose(server.Close)
	}
	return err
}

// StartDriver adds the machine node-1 in the emulator's default zone, and runs
// the driver's controller and that machine's node service. machineType may be empty.
func (s *Sandbox) StartDriver(ctx context.Context, d Driver, machineType string) (*Controller, *Node, error) {
	machine, err := s.AddMachine("node-1", emulator.DefaultZone, machineType)
	if err != nil {
		return nil, nil, err
	}
	controller, err := s.StartController(ctx, d)
	if err != nil {
		return nil, nil, err
	}
	node, err := s.StartNode(ctx, d, machine)
	return controller, node, err
}
