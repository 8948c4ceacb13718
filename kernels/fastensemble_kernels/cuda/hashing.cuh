// Randomness as a pure function of a key.

DEVICE i64 mix(i64 key, i64 value) {
    u64 state = u64(key) + u64(value + 1) * 0x9E3779B97F4A7C15ull;
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
    state = (state ^ state >> 27) * 0x94D049BB133111EBull;
    return (state ^ state >> 31) >> 1;
}

// A key as a uniform draw from [0, limit).
DEVICE int below(i64 key, int limit) { return u64(key >> 30) * u64(limit) >> 33; }

DEVICE float row_uniform(i64 key, u32 row) {
    u32 state = row * 0x9E3779B1u + u32(key);
    state = (state ^ state >> 16) * 0x7FEB352Du ^ u32(key >> 32);
    state = (state ^ state >> 15) * 0x846CA68Bu;
    return float(int((state ^ state >> 16) >> 8)) * 0x1p-24f;
}

// A column's place in the random order that belongs to `key`.
DEVICE u32 column_rank(i64 key, u32 column, u32 n_columns) {
    int width = maximum(32 - __clz(n_columns - 1), 1), shift = (width + 1) / 2;
    i64 salt = mix(key, 2);
    u32 mask = (1u << width) - 1, turned = salt & 1 ? n_columns - 1 - column : column;
    u32 rank = (turned + below(mix(key, 3), n_columns)) % n_columns;
    do {
        UNROLLED(index, 4) {
            int skipped = 7 * (index + 1);
            rank = (rank * (u32(key >> skipped) | 1) + u32(salt >> skipped)) & mask;
            rank ^= rank >> shift;
        }
    } while (rank >= n_columns);
    return rank;
}
