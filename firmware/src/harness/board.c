/* Start-up, clock, trigger pin and USART1 of an STM32F303. CPU_HZ chooses the board. */
#include <string.h>

#include "harness.h"

#define RCC_CR REGISTER(0x40021000)
#define RCC_CFGR REGISTER(0x40021004)
#define RCC_AHBENR REGISTER(0x40021014)
#define RCC_APB2ENR REGISTER(0x40021018)
#define RCC_CFGR3 REGISTER(0x40021030)
#define FLASH_ACR REGISTER(0x40022000)
#define GPIOA_MODER REGISTER(0x48000000)
#define GPIOA_OSPEEDR REGISTER(0x48000008)
#define GPIOA_AFRH REGISTER(0x48000024)
#define USART1_CR1 REGISTER(0x40013800)
#define USART1_CR2 REGISTER(0x40013804)
#define USART1_CR3 REGISTER(0x40013808)
#define USART1_BRR REGISTER(0x4001380C)
#define USART1_ISR REGISTER(0x4001381C)
#define USART1_RDR REGISTER(0x40013824)
#define USART1_TDR REGISTER(0x40013828)
#define DWT_CTRL REGISTER(0xE0001000)
#define VTOR REGISTER(0xE000ED08)
#define DEMCR REGISTER(0xE000EDFC)

enum { HSION = 1 << 0, HSIRDY = 1 << 1, HSEON = 1 << 16, HSERDY = 1 << 17, HSEBYP = 1 << 18, PLLON = 1 << 24, PLLRDY = 1 << 25 };
enum { SOURCE_HSI, SOURCE_HSE, SOURCE_PLL };
enum { RXNE = 1 << 5, TXE = 1 << 7 };
enum { BAUD = 230400 };

extern uint8_t image_data[], image_data_end[], image_data_load[], image_bss[], image_bss_end[], image_stack_top[];
extern void (*const image_constructors[])(void), (*const image_constructors_end[])(void);

static void halt(void)
{
    for (;;) {
    }
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {image_stack_top, {board_start, halt, halt, halt, halt, halt}};

/* Waits some tens of milliseconds at most. Without its clock the firmware stays
 * silent, since traces taken at another speed would be mapped to the wrong code. */
static void await(volatile uint32_t *reg, uint32_t mask, uint32_t value)
{
    for (unsigned tries = 0; (*reg & mask) != value; tries++)
        if (tries == 100000)
            halt();
}

static void switch_clock(uint32_t source)
{
    RCC_CFGR = (RCC_CFGR & ~3u) | source;
    await(&RCC_CFGR, 3 << 2, source << 2);
}

static void start_clock(void)
{
    /* The bootloader's Go leaves its own clock set-up behind. */
    RCC_CR |= HSION;
    await(&RCC_CR, HSIRDY, HSIRDY);
    switch_clock(SOURCE_HSI);
    RCC_CR &= ~(PLLON | HSEON);
    await(&RCC_CR, PLLRDY, 0);
    RCC_CFGR = 0;
    RCC_CFGR3 = 0;
#if CPU_HZ == 7372800
    FLASH_ACR = 0x10; /* prefetch, no wait state */
    RCC_CR |= HSEBYP;
    RCC_CR |= HSEON;
    await(&RCC_CR, HSERDY, HSERDY);
    switch_clock(SOURCE_HSE);
#elif CPU_HZ == 32000000
    FLASH_ACR = 0x11;   /* prefetch, one wait state */
    RCC_CFGR = 6 << 18; /* HSI / 2 x 8 */
    RCC_CR |= PLLON;
    await(&RCC_CR, PLLRDY, PLLRDY);
    switch_clock(SOURCE_PLL);
#else
#error "no clock set-up for this CPU_HZ"
#endif
}

static void start_pins(void)
{
    RCC_AHBENR |= 1 << 17;  /* GPIOA */
    RCC_APB2ENR |= 1 << 14; /* USART1 */
    /* PA9 and PA10 to USART1, PA12 a fast output. PA13 and PA14 stay the debug port. */
    GPIOA_AFRH = (GPIOA_AFRH & ~0xFF0u) | 0x770;
    GPIOA_BSRR = 1 << 28;
    GPIOA_OSPEEDR |= 3 << 24;
    GPIOA_MODER = (GPIOA_MODER & ~(0xFu << 18 | 3u << 24)) | 0xA << 18 | 1 << 24;

    USART1_CR1 = 0;
    USART1_CR2 = 0;
    USART1_CR3 = 1 << 12; /* an overrun loses a byte, which the CRC shows, and does not stop reception */
    USART1_BRR = (CPU_HZ + BAUD / 2) / BAUD;
    USART1_CR1 = 0x0D; /* 8N1, both directions */
}

void board_start(void)
{
    VTOR = (uint32_t)&vectors;
    memmove(image_data, image_data_load, (size_t)(image_data_end - image_data));
    memset(image_bss, 0, (size_t)(image_bss_end - image_bss));
    start_clock();
    start_pins();
    DEMCR |= 1 << 24;
    DWT_CTRL |= 1;
    for (void (*const *constructor)(void) = image_constructors; constructor != image_constructors_end; constructor++)
        (*constructor)();
    simpleserial_serve();
}

uint8_t board_receive(void)
{
    while (!(USART1_ISR & RXNE)) {
    }
    return (uint8_t)USART1_RDR;
}

void board_send(uint8_t byte)
{
    while (!(USART1_ISR & TXE)) {
    }
    USART1_TDR = byte;
}
