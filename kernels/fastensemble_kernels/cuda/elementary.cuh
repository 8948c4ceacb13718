// exp and log, with the CPU's operations in the CPU's order. Constants are rounded from doubles, as there.

constexpr double LN2 = 0.6931471805599453, LN2_HEAD = 0.693359375;

DEVICE float exp32(float x) {
    x = minimum(maximum(x, -80.f), 80.f);
    float power = floorf(x * float(1 / LN2) + 0.5f);
    float r = x - power * float(LN2_HEAD) - power * float(LN2 - LN2_HEAD);
    float tail = float(1. / 24) + r * (float(1. / 120) + r * float(1. / 720));
    float series = 1 + r * (1 + r * (0.5f + r * (float(1. / 6) + r * tail)));
    return series * __int_as_float((int(power) + 127) << 23);
}

template <int TERMS, class Real> DEVICE Real log_of_parts(int power, Real mantissa) {
    Real z = (mantissa - 1) / (mantissa + 1), square = z * z, series = square * Real(2. / (2 * TERMS - 1));
    UNROLLED(done, TERMS - 2) series = square * (series + Real(2. / (2 * (TERMS - 2 - done) + 1)));
    return Real(power) * Real(LN2) + z * (series + 2);
}

// Both logarithms are finite at 0. Their mantissas start at the square root of a half.
DEVICE float log32(float x) {
    int word = __float_as_int(maximum(x, 0x1p-126f)), power = (word - 0x3F3504F3) >> 23;
    return log_of_parts<5>(power, __int_as_float(word - power * (1 << 23)));
}

DEVICE double log64(double x) {
    i64 word = __double_as_longlong(maximum(x, 0x1p-1022)), power = (word - 0x3FE6A09E667F3BCDll) >> 52;
    return log_of_parts<10>(power, __longlong_as_double(word - power * (1ll << 52)));
}

DEVICE double infinity() { return __longlong_as_double(0x7FF0000000000000ll); }
