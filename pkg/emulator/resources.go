package emulator

import (
	"bytes"
	"strconv"
	"time"
)

// The types here are the API's JSON. Their slices and maps are replaced, never
// changed, so a shallow copy is a safe view; callers must not change them either.

// Resource holds the fields that every resource has.
type Resource struct {
	Kind              string `json:"kind,omitempty"`
	ID                uint64 `json:"id,omitempty,string"`
	CreationTimestamp string `json:"creationTimestamp,omitempty"`
	Name              string `json:"name,omitempty"`
	Description       string `json:"description,omitempty"`
	SelfLink          string `json:"selfLink,omitempty"`
}

// Path returns projects/P/.../NAME.
func (r Resource) Path() string { return pathOf(r.SelfLink) }

func (r *Resource) header() *Resource { return r }
func (r *Resource) listed() bool      { return true }

func (e *Emulator) newResource(kind string, ref reference, description string) Resource {
	return Resource{
		Kind: "compute#" + kind, ID: e.newID(), CreationTimestamp: timestamp(time.Now()),
		Name: ref.name, Description: description, SelfLink: ref.link(),
	}
}

// Disk is a zonal or regional disk.
type Disk struct {
	Resource
	Status       string   `json:"status,omitempty"`
	SizeGiB      int64    `json:"sizeGb,omitempty,string"`
	Type         string   `json:"type,omitempty"`
	Zone         string   `json:"zone,omitempty"`
	Region       string   `json:"region,omitempty"`
	ReplicaZones []string `json:"replicaZones,omitempty"`
	Users        []string `json:"users,omitempty"`

	Labels           map[string]string `json:"labels,omitempty"`
	LabelFingerprint string            `json:"labelFingerprint,omitempty"`

	IOPS             int64          `json:"provisionedIops,omitempty,string"`
	Throughput       int64          `json:"provisionedThroughput,omitempty,string"`
	AccessMode       string         `json:"accessMode,omitempty"`
	MultiWriter      *bool          `json:"multiWriter,omitempty"` // beta only
	EncryptionKey    *EncryptionKey `json:"diskEncryptionKey,omitempty"`
	Confidential     *bool          `json:"enableConfidentialCompute,omitempty"`
	StoragePool      string         `json:"storagePool,omitempty"`
	ResourcePolicies []string       `json:"resourcePolicies,omitempty"`
	BlockSize        int64          `json:"physicalBlockSizeBytes,omitempty,string"`

	SourceSnapshot   string `json:"sourceSnapshot,omitempty"`
	SourceSnapshotID uint64 `json:"sourceSnapshotId,omitempty,string"`
	SourceImage      string `json:"sourceImage,omitempty"`
	SourceImageID    uint64 `json:"sourceImageId,omitempty,string"`
	SourceDisk       string `json:"sourceDisk,omitempty"`
	SourceDiskID     uint64 `json:"sourceDiskId,omitempty,string"`
	SourceInstant    string `json:"sourceInstantSnapshot,omitempty"`
	SourceInstantID  uint64 `json:"sourceInstantSnapshotId,omitempty,string"`

	LastAttach string `json:"lastAttachTimestamp,omitempty"`
	LastDetach string `json:"lastDetachTimestamp,omitempty"`

	// Tags are the Resource Manager tags bound to it, each as PARENT/KEY/VALUE.
	Tags []string `json:"-"`
}

// EncryptionKey names a Cloud KMS key.
type EncryptionKey struct {
	KMSKeyName string `json:"kmsKeyName,omitempty"`
}

// Instance is a virtual machine.
type Instance struct {
	Resource
	Status      string         `json:"status,omitempty"`
	Zone        string         `json:"zone,omitempty"`
	MachineType string         `json:"machineType,omitempty"`
	Disks       []AttachedDisk `json:"disks,omitempty"`
}

// AttachedDisk is one disk on an instance.
type AttachedDisk struct {
	Kind       string `json:"kind,omitempty"`
	Type       string `json:"type,omitempty"`
	Mode       string `json:"mode,omitempty"`
	Source     string `json:"source,omitempty"`
	DeviceName string `json:"deviceName,omitempty"`
	Index      *int   `json:"index,omitempty"`
	Boot       *bool  `json:"boot,omitempty"`
	AutoDelete *bool  `json:"autoDelete,omitempty"`
	Interface  string `json:"interface,omitempty"`
	SizeGiB    int64  `json:"diskSizeGb,omitempty,string"`
}

// Snapshot is a snapshot, an instant snapshot or an image.
type Snapshot struct {
	Resource
	Status           string            `json:"status,omitempty"`
	SourceDisk       string            `json:"sourceDisk,omitempty"`
	SourceDiskID     uint64            `json:"sourceDiskId,omitempty,string"`
	SizeGiB          int64             `json:"diskSizeGb,omitempty,string"`
	StorageLocations []string          `json:"storageLocations,omitempty"`
	Labels           map[string]string `json:"labels,omitempty"`
	LabelFingerprint string            `json:"labelFingerprint,omitempty"`
	Confidential     *bool             `json:"enableConfidentialCompute,omitempty"`

	// Only snapshots have these.
	SnapshotKey        *EncryptionKey `json:"snapshotEncryptionKey,omitempty"`
	StorageBytes       string         `json:"storageBytes,omitempty"`
	StorageBytesStatus string         `json:"storageBytesStatus,omitempty"`
	SnapshotType       string         `json:"snapshotType,omitempty"`
	SourceInstant      string         `json:"sourceInstantSnapshot,omitempty"`
	SourceInstantID    uint64         `json:"sourceInstantSnapshotId,omitempty,string"`

	// Only instant snapshots have these.
	Zone          string `json:"zone,omitempty"`
	Region        string `json:"region,omitempty"`
	SourceGroup   string `json:"sourceInstantSnapshotGroup,omitempty"`
	SourceGroupID uint64 `json:"sourceInstantSnapshotGroupId,omitempty,string"`

	// Only images have these.
	ImageKey   *EncryptionKey `json:"imageEncryptionKey,omitempty"`
	Family     string         `json:"family,omitempty"`
	SourceType string         `json:"sourceType,omitempty"`

	// Tags are the Resource Manager tags bound to it, each as PARENT/KEY/VALUE.
	Tags []string `json:"-"`
}

// Operation is work that a request began.
type Operation struct {
	Resource
	Zone       string `json:"zone,omitempty"`
	Region     string `json:"region,omitempty"`
	RequestID  string `json:"clientOperationId,omitempty"`
	Type       string `json:"operationType,omitempty"`
	TargetLink string `json:"targetLink,omitempty"`
	TargetID   uint64 `json:"targetId,omitempty,string"`
	Status     string `json:"status,omitempty"`
	User       string `json:"user,omitempty"`
	Progress   *int   `json:"progress,omitempty"`
	InsertTime string `json:"insertTime,omitempty"`
	StartTime  string `json:"startTime,omitempty"`
	EndTime    string `json:"endTime,omitempty"`

	Error       *OperationErrors `json:"error,omitempty"`
	HTTPStatus  int              `json:"httpErrorStatusCode,omitempty"`
	HTTPMessage string           `json:"httpErrorMessage,omitempty"`

	// Call is the request. The API does not show it.
	Call Call `json:"-"`
}

// OperationErrors says why an operation failed.
type OperationErrors struct {
	Errors []OperationError `json:"errors,omitempty"`
}

// OperationError is one cause of an operation's failure.
type OperationError struct {
	Code    string        `json:"code,omitempty"`
	Message string        `json:"message,omitempty"`
	Details []errorDetail `json:"errorDetails,omitempty"`
}

// The states of resources and operations.
const (
	pending    = "PENDING"
	running    = "RUNNING"
	done       = "DONE"
	creating   = "CREATING"
	restoring  = "RESTORING"
	uploading  = "UPLOADING"
	ready      = "READY"
	failed     = "FAILED"
	deleting   = "DELETING"
	terminated = "TERMINATED"
)

// Modes of attachments, and access modes of Hyperdisks.
const (
	readWrite       = "READ_WRITE"
	readOnly        = "READ_ONLY"
	readWriteSingle = "READ_WRITE_SINGLE"
	readWriteMany   = "READ_WRITE_MANY"
	readOnlyMany    = "READ_ONLY_MANY"
)

var pacific = time.FixedZone("", -8*60*60)

func timestamp(t time.Time) string { return t.In(pacific).Format("2006-01-02T15:04:05.000-07:00") }

// number is an int64 in a request, where the quotes are optional.
type number int64

func (n *number) UnmarshalJSON(text []byte) error {
	value, err := strconv.ParseInt(string(bytes.Trim(text, `"`)), 10, 64)
	*n = number(value)
	return err
}

func decimal[N ~int | ~int64](n N) string { return strconv.FormatInt(int64(n), 10) }
