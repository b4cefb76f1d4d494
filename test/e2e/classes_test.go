//go:build e2e

package e2e

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/platter-csi/platter/pkg/emulator"
	"github.com/platter-csi/platter/test/e2e/cluster"
)

func TestClaimWithoutClassTakesALaterDefault(t *testing.T) {
	s := parallel(t)
	waiting, optedOut := s.claim("waiting", "1Gi"), cluster.Claim("opted-out", "", "1Gi")
	waiting.Spec.StorageClassName = nil
	class := immediate(s.class(nil))
	s.Create(class, waiting, optedOut)
	s.AwaitEvent("waiting", "no storage class is set")

	s.Update(class, func() {
		class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	})
	check(t, "the volume's class", s.AwaitBound("waiting").Spec.StorageClassName, class.Name)
	s.Get(optedOut)
	check(t, `the phase of the claim with class ""`, optedOut.Status.Phase, corev1.ClaimPending)
	check(t, "its class", *optedOut.Spec.StorageClassName, "")
	check(t, "the number of disks", len(s.disks()), 1)
}

func TestRefusedClaimShowsTheCauseInItsEvents(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		parameters parameters
		says       []string
	}{
		"mistyped key":   {parameters{"replicaton-type": "none"}, []string{"replicaton-type", "replication-type"}},
		"mistyped value": {parameters{"replication-type": "regonal"}, []string{"regonal", "regional-pd"}},
		"mistyped type":  {parameters{"type": "pd-sdd"}, []string{"pd-sdd"}},
		"too small":      {parameters{"replication-type": "regional-pd"}, []string{"OutOfRange", "200"}},
		"data cache":     {parameters{"data-cache-size": "1Gi"}, []string{"data cache is not supported"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.Create(immediate(s.class(test.parameters)), s.claim("data", "1Gi"))
			message := s.AwaitEvent("data", "rpc error")
			for _, text := range test.says {
				checkContains(t, "the event", message, text)
			}
			check(t, "the number of disks", len(s.disks()), 0)
		})
	}
}

func TestDiskSaysWhoseItIs(t *testing.T) {
	s := parallel(t)
	class := s.class(parameters{"labels": "claim=${pvc.name}, namespace=${pvc.namespace}"})
	s.Create(immediate(class), s.claim("orders.v2", "1Gi"))
	disk, volume := s.disk("orders.v2"), s.AwaitBound("orders.v2")
	system := &corev1.Namespace{ObjectMeta: named("kube-system")}
	s.Get(system)

	check(t, "the disk's name", disk.Name, "kubernetes-dynamic-"+volume.Name)
	check(t, "its labels", disk.Labels,
		map[string]string{"claim": "orders_v2", "namespace": s.Namespace, "cluster": "e2e"})
	checkContains(t, "its description", disk.Description, `"kubernetes.io/created-for/pvc/name":"orders.v2"`)
	checkContains(t, "its description", disk.Description, string(system.UID))
}

func TestHyperdisk(t *testing.T) {
	s := parallel(t)
	s.Create(s.class(parameters{
		"type": "hyperdisk-balanced", "provisioned-iops-on-create": "4k", "provisioned-throughput-on-create": "250",
	}))
	s.Create(s.claim("data", "10Gi"))
	s.run(cluster.Pod("pod", "data"))
	disk := s.disk("data")
	check(t, "the disk's type", path.Base(disk.Type), "hyperdisk-balanced")
	check(t, "its IOPS and throughput", [2]int64{disk.IOPS, disk.Throughput}, [2]int64{4000, 250})
}

func TestSmallClaimGetsTheTypesMinimum(t *testing.T) {
	s := parallel(t)
	s.Create(immediate(s.class(parameters{"type": "hyperdisk-balanced"})), s.claim("data", "100Mi"))
	check(t, "the volume's capacity", s.AwaitBound("data").Spec.Capacity.Storage().String(), "4Gi")
}

func TestConfidentialDiskWithKeyTagsAndSchedule(t *testing.T) {
	s := parallel(t)
	const key = "projects/sandbox/locations/us-central1/keyRings/ring/cryptoKeys/Key"
	c.Cloud.AddTag(emulator.DefaultProject, "team", "storage")
	c.Cloud.AddReference("projects/sandbox/regions/us-central1/resourcePolicies/nightly")
	s.Create(immediate(s.class(parameters{
		"type": "hyperdisk-balanced", "disk-encryption-kms-key": key, "enable-confidential-storage": "true",
		"resource-tags": "sandbox/team/storage", "snapshot-schedules": "nightly",
	})), s.claim("data", "10Gi"))

	disk := s.disk("data")
	check(t, "the disk's key", disk.EncryptionKey, &emulator.EncryptionKey{KMSKeyName: key + "/cryptoKeyVersions/1"})
	check(t, "whether it is confidential", disk.Confidential, new(true))
	check(t, "its tags", disk.Tags, []string{"sandbox/team/storage"})
	check(t, "its schedules", names(disk.ResourcePolicies...), []string{"nightly"})
}

func TestStoragePool(t *testing.T) {
	s := parallel(t)
	var pools []string
	for _, zone := range []string{cluster.ZoneA, cluster.ZoneB} {
		pools = append(pools, "projects/sandbox/zones/"+zone+"/storagePools/pool")
		c.Cloud.AddReference(pools[len(pools)-1])
	}
	class := s.class(parameters{"type": "hyperdisk-balanced", "storage-pools": strings.Join(pools, ",")})
	s.Create(class, s.claim("data", "10Gi"))
	s.run(podOn(cluster.NodeB1, "pod", "data"))
	checkContains(t, "the disk's pool", s.disk("data").StoragePool, pools[1])
}

func TestVolumeAttributesClass(t *testing.T) {
	s := parallel(t)
	attributes := func(name string, p parameters) *storagev1.VolumeAttributesClass {
		return &storagev1.VolumeAttributesClass{
			ObjectMeta: named(s.Namespace + "-" + name), DriverName: cluster.DriverName, Parameters: p,
		}
	}
	silver := attributes("silver", parameters{"iops": "3500", "throughput": "200Mi", "labels": "tier=silver"})
	gold := attributes("gold", parameters{"iops": "5k", "throughput": "400MiB/s", "labels": "tier=gold,claim=${pvc.name}"})
	claim := s.claim("data", "20Gi")
	claim.Spec.VolumeAttributesClassName = new(silver.Name)
	class := s.class(parameters{"type": "hyperdisk-balanced", "provisioned-iops-on-create": "3000"})
	s.Create(immediate(class), silver, gold, claim)
	disk := s.disk("data")
	check(t, "the new disk's IOPS and throughput", [2]int64{disk.IOPS, disk.Throughput}, [2]int64{3500, 200})
	check(t, "its tier", disk.Labels["tier"], "silver")

	s.Update(claim, func() { claim.Spec.VolumeAttributesClassName = new(gold.Name) })
	s.Await(claim, "to take the other class", func() bool {
		current := claim.Status.CurrentVolumeAttributesClassName
		return current != nil && *current == gold.Name
	})
	disk = s.disk("data")
	check(t, "the changed disk's IOPS and throughput", [2]int64{disk.IOPS, disk.Throughput}, [2]int64{5000, 400})
	check(t, "its labels", disk.Labels, map[string]string{"tier": "gold", "claim": "data", "cluster": "e2e"})
}
