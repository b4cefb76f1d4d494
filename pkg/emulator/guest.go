package emulator

// Device is a disk as the machine that holds it sees it.
type Device struct {
	// Instance is projects/P/zones/Z/instances/NAME.
	Instance string
	// Name is the device name, which the disk reports as its serial number.
	Name string
	// File is the sparse file that holds the data. It is empty without Config.Dir.
	File      string
	SizeBytes int64
	ReadOnly  bool
	// NVMe is false for SCSI.
	NVMe bool
}

// Guest is the operating system of an instance. It never sees the boot disk.
// Its methods run one at a time, with the emulator locked, so they must not
// call the emulator. An error fails the operation that caused the call.
type Guest interface {
	// Attach plugs a device in, also when a stopped instance starts.
	Attach(Device) error
	// Detach pulls a device out, mounted or not: also when the instance stops
	// or is deleted, and when another instance takes the disk by force.
	Detach(Device) error
	// Resize tells of a device whose file has grown.
	Resize(Device) error
}
