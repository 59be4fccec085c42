/* An image that the ROM bootloader writes to SRAM, above the part that any F3's
 * bootloader keeps for itself. Its size is checked against the chip's after linking. */
MEMORY
{
    CODE : ORIGIN = 0x20001800, LENGTH = 16M
}
REGION_ALIAS("DATA", CODE)
INCLUDE harness/sections.ld
