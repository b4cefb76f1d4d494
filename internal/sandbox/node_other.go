//go:build !linux

package sandbox

import (
	"google.golang.org/grpc"

	"github.com/platter-csi/platter/pkg/driver"
)

// The node service needs Linux. Elsewhere its socket answers only the identity calls.
func registerNode(*grpc.Server, driver.Program) {}
