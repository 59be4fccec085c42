package doctor

import (
	"bytes"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/serialport"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
)

func TestMain(m *testing.M) { picotest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// examine wants the first letter of each status, and some words among the details.
func examine(t *testing.T, d Doctor, want, says string) {
	t.Helper()
	var got, text string
	d.Log = slog.New(slog.DiscardHandler)
	d.Report = func(c Check) { got, text = got+string(c.Status[0]), text+c.Name+": "+c.Detail+"\n" }
	checks, err := d.Examine(t.Context())
	check(t, err)
	if got != want || !strings.Contains(text, says) || strings.Count(text, "\n") != len(checks) {
		t.Errorf("got %s, want %s and %q:\n%s", got, want, says, text)
	}
}

func TestDoctorLeavesTheBoardAsItWas(t *testing.T) {
	rig := picotest.New(t, sim.Defaults())
	stock, err := firmware.LoadImage(picotest.Stock(t), firmware.Target{})
	check(t, err)
	check(t, rig.Sim.Chip().Write(stock.Program.Address, stock.Program.Bytes))
	examine(t, Doctor{Settings: rig.Settings, Builds: true}, "oooooooo", "clock at 7.373 MHz")

	flash, _ := rig.Sim.Chip().Read(stock.Program.Address, len(stock.Program.Bytes))
	if records, _ := os.ReadDir(rig.Settings.Flash.Records); !bytes.Equal(flash, stock.Program.Bytes) ||
		len(records) > 0 {
		t.Error("the flash was touched")
	}
	// With no reset, only firmware that is already running can answer.
	s := rig.Settings
	s.Reset, s.Target.Protocol, s.Scope.Trigger = serialport.ResetDefaults(), "v1.1", "ext"
	s.Reset.By, s.Toolchain.Prefix = serialport.ByNothing, "missing-"
	examine(t, Doctor{Settings: s, OnBoard: true}, "wooosowo",
		"on the board gives the FIPS-197 ciphertext over SimpleSerial v1.1")
}

func TestDoctorNamesWhatIsWrong(t *testing.T) {
	rig := picotest.New(t, sim.Defaults())
	for _, c := range []struct {
		unit       string
		change     func(*drivers.Settings)
		want, says string
	}{
		{"", func(s *drivers.Settings) { s.Scope.Library += ".gone"; s.Port += "-gone" }, "offfssss",
			"plug the serial adapter in"},
		{"busy", func(*drivers.Settings) {}, "oofoooss", "close Pico's own program"},
		{"unwired no-adapter", func(*drivers.Settings) {}, "oowooofs", "wire PA12"},
		{"", func(s *drivers.Settings) { s.Scope.Range = 0.01 }, "ooooooof", "clips"},
		{"", func(s *drivers.Settings) { s.Scope.Range = 5 }, "ooooooow", "weak"},
	} {
		s := rig.Settings
		c.change(&s)
		rig.Unit(c.unit)
		examine(t, Doctor{Settings: s, Builds: true}, c.want, c.says)
	}
}

func TestDoctorNeverLiftsProtection(t *testing.T) {
	s := drivers.Defaults()
	s.Sim.ReadProtected, s.Flash.Unprotect = true, true
	examine(t, Doctor{Settings: s, Builds: true}, "osssffss", "read-protected")
}
