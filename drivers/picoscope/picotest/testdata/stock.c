/* Firmware in the manner of ChipWhisperer's: SimpleSerial v1.1 at 38400 baud on a
 * 7.3728 MHz clock, a trigger around the whole call, a built-in key and no batches. */
#include <leakloop.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_CR REGISTER(0x40021000)
#define RCC_CFGR REGISTER(0x40021004)
#define BSRR REGISTER(0x48000018)
#define USART_ISR REGISTER(0x4001381C)

static uint32_t spare;
volatile uint32_t *leakloop_trigger_port;

static char get(void)
{
    while (!(USART_ISR & 1 << 5)) {
    }
    return (char)REGISTER(0x40013824);
}

static void put(char c)
{
    while (!(USART_ISR & 1 << 7)) {
    }
    REGISTER(0x40013828) = (uint8_t)c;
}

static void reply(char kind, const uint8_t *bytes, unsigned n)
{
    put(kind);
    for (unsigned i = 0; i < 2 * n; i++)
        put("0123456789ABCDEF"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15]);
    put('\n');
}

/* Reads n bytes in hex and a newline. Anything else is dropped in silence. */
static int request(uint8_t *bytes, unsigned n)
{
    for (unsigned i = 0; i < 2 * n; i++) {
        unsigned c = (unsigned)get() | 0x20, digit = c - '0' < 10 ? c - '0' : c - 'a' < 6 ? c - 'a' + 10 : 16;

        if (digit == 16)
            return 0;
        bytes[i / 2] = (uint8_t)(bytes[i / 2] << 4 | digit);
    }
    return get() == '\n';
}

void start(void)
{
    uint8_t data[16] = {0x2b, 0x7e};

    RCC_CR |= 1 << 18;
    RCC_CR |= 1 << 16;
    while (!(RCC_CR & 1 << 17)) {
    }
    RCC_CFGR = 1;
    REGISTER(0x40021014) |= 1 << 17;
    REGISTER(0x40021018) |= 1 << 14;
    REGISTER(0x48000024) = 0x770;
    REGISTER(0x48000000) |= 0xA << 18 | 1 << 24;
    REGISTER(0x40013808) = 1 << 12;
    REGISTER(0x4001380C) = 192;
    REGISTER(0x40013800) = 0x0D;
    leakloop_trigger_port = &spare;
    cipher_set_key(data);
    for (;;) {
        char command = get();
        uint8_t status = command == 'v';

        if ((command != 'k' && command != 'p' && command != 'v') || !request(data, command == 'v' ? 0 : 16))
            continue;
        if (command == 'k')
            cipher_set_key(data);
        if (command == 'p') {
            BSRR = LEAKLOOP_TRIGGER_HIGH;
            cipher_encrypt(data);
            BSRR = LEAKLOOP_TRIGGER_LOW;
            reply('r', data, 16);
        }
        reply('z', &status, 1);
    }
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x2000A000, start};
