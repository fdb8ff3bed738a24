/* Scalar arithmetic from the definitions of the formats, for reference.h. Elements are
 * little-endian, as on every supported CPU. */
#include "reference.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int bits;
    bool is_signed;
    int fraction_bits; /* 0 for an integer type */
    double largest;    /* given for the floating types narrower than fp32 */
} format;

static const format formats[] = {
    [SW_I8] = { 8, true },
    [SW_U8] = { 8, false },
    [SW_I16] = { 16, true },
    [SW_I32] = { 32, true },
    [SW_U32] = { 32, false },
    [SW_I64] = { 64, true },
    [SW_U64] = { 64, false },
    [SW_F8E4M3] = { 8, true, 3, 448 },
    [SW_F8E5M2] = { 8, true, 2, 57344 },
    [SW_F16] = { 16, true, 10, 65504 },
    [SW_BF16] = { 16, true, 7, 0x1.fep127 },
    [SW_F32] = { 32, true, 23 },
    [SW_F64] = { 64, true, 52 },
};

typedef union {
    uint64_t bits; /* signed integers are sign-extended */
    double real;
} number;

typedef union {
    uint32_t bits;
    float real;
} single;

/* Copies of constant size compile to one move. */
static void copy_element(sw_type type, void *out, const void *in)
{
    if (formats[type].bits == 8)
        memcpy(out, in, 1);
    else if (formats[type].bits == 16)
        memcpy(out, in, 2);
    else if (formats[type].bits == 32)
        memcpy(out, in, 4);
    else
        memcpy(out, in, 8);
}

static uint64_t sign_bit(sw_type type)
{
    return UINT64_C(1) << (formats[type].bits - 1);
}

static uint64_t wrap(sw_type type, uint64_t value)
{
    uint64_t sign = sign_bit(type), mask = sign | (sign - 1);

    return formats[type].is_signed && (value & sign) ? value | ~mask : value & mask;
}

static double two_to_the(int exponent)
{
    return (number){ .bits = (uint64_t)(exponent + 1023) << 52 }.real;
}

/* The exponent of the smallest normal number. */
static int least_exponent(const format *f)
{
    return 2 - (1 << (f->bits - f->fraction_bits - 2));
}

static double narrow_magnitude(sw_type type, uint64_t code)
{
    const format *f = &formats[type];
    int one = 1 << f->fraction_bits, field = (int)code >> f->fraction_bits;
    int fraction = (int)code & (one - 1);
    double unit = two_to_the(least_exponent(f) - f->fraction_bits);
    double value = field ? (one + fraction) * unit * two_to_the(field - 1) : fraction * unit;

    if (value <= f->largest)
        return value;
    return fraction ? NAN : INFINITY;
}

static uint64_t narrow_code(sw_type type, double magnitude)
{
    const format *f = &formats[type];
    double beyond = f->bits == 8 ? f->largest : f->largest * 2;
    number clamped = { .real = magnitude < beyond ? magnitude : beyond };
    int exponent = (int)(clamped.bits >> 52) - 1023;

    if (exponent < least_exponent(f))
        exponent = least_exponent(f);
    double units = clamped.real * two_to_the(f->fraction_bits - exponent);
    int whole = (int)units;
    double rest = units - whole;

    whole += (rest > 0.5) | ((rest == 0.5) & whole);
    if (whole * two_to_the(exponent - f->fraction_bits) > f->largest)
        return sign_bit(type) - (UINT64_C(1) << f->fraction_bits); /* infinity */
    return ((uint64_t)(exponent - least_exponent(f)) << f->fraction_bits) + (uint64_t)whole;
}

static number load(sw_type type, const void *array, size_t index)
{
    number x = { 0 };

    copy_element(type, &x, (const char *)array + index * (size_t)(formats[type].bits / 8));
    if (!formats[type].fraction_bits)
        return (number){ .bits = wrap(type, x.bits) };
    if (type == SW_F64)
        return x;
    if (type == SW_F32)
        return (number){ .real = (single){ .bits = (uint32_t)x.bits }.real };
    number value = { .real = narrow_magnitude(type, x.bits & ~sign_bit(type)) };
    value.bits |= x.bits >> (formats[type].bits - 1) << 63;
    return value;
}

static uint64_t code_of(sw_type type, number x)
{
    if (!formats[type].fraction_bits)
        return x.bits;
    if (isnan(x.real))
        return sign_bit(type) - 1;
    if (type == SW_F64)
        return x.bits;
    if (type == SW_F32)
        return (single){ .real = (float)x.real }.bits;
    return (x.bits >> 63) * sign_bit(type) | narrow_code(type, fabs(x.real));
}

static void store(sw_type type, number x, void *array, size_t index)
{
    uint64_t code = code_of(type, x);

    copy_element(type, (char *)array + index * (size_t)(formats[type].bits / 8), &code);
}

/* A double has more than twice the digits of a float, so rounding one operation's double result
 * gives what fp32 arithmetic would. */
static double in_working_precision(sw_type type, double value)
{
    return type == SW_F64 ? value : (float)value;
}

static double combine_reals(sw_op op, double a, double b)
{
    if (op == SW_PROD)
        return a * b;
    if (op != SW_MIN && op != SW_MAX)
        return a + b;
    if (isnan(a) || isnan(b))
        return NAN;
    bool a_is_less = a < b || (a == b && signbit(a));
    return a_is_less == (op == SW_MIN) ? a : b;
}

static uint64_t combine_integers(sw_type type, sw_op op, uint64_t a, uint64_t b)
{
    bool a_is_less = formats[type].is_signed ? (int64_t)a < (int64_t)b : a < b;

    switch (op) {
    case SW_PROD:
        return a * b;
    case SW_MIN:
        return a_is_less ? a : b;
    case SW_MAX:
        return a_is_less ? b : a;
    case SW_BAND:
        return a & b;
    case SW_BOR:
        return a | b;
    case SW_BXOR:
        return a ^ b;
    default:
        return a + b;
    }
}

static number combine(sw_type type, sw_op op, number a, number b)
{
    if (formats[type].fraction_bits)
        return (number){ .real = in_working_precision(type, combine_reals(op, a.real, b.real)) };
    return (number){ .bits = wrap(type, combine_integers(type, op, a.bits, b.bits)) };
}

static number divide(sw_type type, number sum, int n)
{
    if (formats[type].fraction_bits)
        return (number){ .real = in_working_precision(type, sum.real / n) };
    if (formats[type].is_signed)
        return (number){ .bits = (uint64_t)((int64_t)sum.bits / n) };
    return (number){ .bits = sum.bits / (uint64_t)n };
}

double reference_decode(sw_type type, const void *element)
{
    return load(type, element, 0).real;
}

void reference_encode(sw_type type, double value, void *element)
{
    number x = { .real = value };

    if (!formats[type].fraction_bits) {
        uint64_t magnitude = (uint64_t)fmod(fabs(value), 0x1p64);
        x.bits = value < 0 ? -magnitude : magnitude;
    }
    store(type, x, element, 0);
}

void reference_reduce(sw_type type, sw_op op, const void *const *inputs, int n, size_t count,
                      void *out)
{
    number *row = calloc((size_t)n, sizeof *row);

    if (!row)
        abort();
    for (size_t i = 0; i < count; i++) {
        for (int k = 0; k < n; k++)
            row[k] = load(type, inputs[k], i);
        for (int left = n; left > 1; left = (left + 1) / 2)
            for (int k = 0; k < left; k += 2)
                row[k / 2] = k + 1 < left ? combine(type, op, row[k], row[k + 1]) : row[k];
        store(type, op == SW_AVG ? divide(type, row[0], n) : row[0], out, i);
    }
    free(row);
}

void reference_scale(sw_type type, const void *in, const void *scalar, size_t count, void *out)
{
    number factor = load(type, scalar, 0);

    for (size_t i = 0; i < count; i++)
        store(type, combine(type, SW_PROD, load(type, in, i), factor), out, i);
}
