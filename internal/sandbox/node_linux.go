package sandbox

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/node"
)

func registerNode(server *grpc.Server, program driver.Program) {
	csi.RegisterNodeServer(server, node.New(node.Config{DriverName: program.Name, Log: program.Log}))
}
