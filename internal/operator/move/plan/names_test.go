package plan_test

import "github.com/platter-csi/platter/internal/operator/operatortest"

type (
	world  = operatortest.World
	damage = operatortest.Damage
)

const (
	zoneA, zoneB, zoneC = operatortest.ZoneA, operatortest.ZoneB, operatortest.ZoneC
	shop, data0         = operatortest.Shop, operatortest.Data0
)

var request, size = operatortest.Request, operatortest.Size
