// Package contract checks what Platter assumes of a Compute Engine disk as the machine that has it attached sees
// it. The tests run on the emulator's guest, or as root on a scratch instance;
// docs/contributing/assumptions.md has the command.
package contract
