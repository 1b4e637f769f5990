// The names of clenv.h on OpenCL, which has most of them built in.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#ifndef CLENV_LINKAGE  // opencl/compile/wrappers.py sets it
#define CLENV_LINKAGE
#endif
#define KERNEL __kernel CLENV_LINKAGE
#define DEVICE CLENV_LINKAGE
#define GLOBAL __global
#define LOCAL __local
#define LOCAL_PTR __local
#define CONSTANT __constant
#ifndef CONSTANT_PTR
#define CONSTANT_PTR __constant
#endif
#define RESTRICT restrict

typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
#define INT64_C(x) x##L
#define UINT64_C(x) x##UL
#define INT32_MIN INT_MIN
#define INT32_MAX INT_MAX
#define UINT32_MAX UINT_MAX
#define INT64_MIN LONG_MIN
#define INT64_MAX LONG_MAX
#define UINT64_MAX ULONG_MAX

#define CLENV_INLINE static inline __attribute__((overloadable, __unused__))
#define CLENV_LAZY CLENV_INLINE
// For functions that take local pointers. Unless they are inlined, PoCL 3 may lose the address.
#define CLENV_ALWAYS_INLINE CLENV_INLINE __attribute__((__always_inline__))

// From OpenCL C 2.0, a pointer that names no address space may point into any. NVIDIA's compiler
// (driver 580) allows that in 3.0 too, which is its default, but does not define the feature's macro.
#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space) \
    || (defined(__NV_CL_C_VERSION) && __OPENCL_C_VERSION__ > 200)
#define CLENV_GENERIC_POINTERS 1
#endif

// C converts a pointer to the wrong type with only a warning, where C++ refuses.
#pragma clang diagnostic error "-Wincompatible-pointer-types"

#define clenv_as_int as_int
#define clenv_as_uint as_uint
#define clenv_as_long as_long
#define clenv_as_ulong as_ulong
#define clenv_as_float as_float
#define clenv_as_double as_double
#define clenv_mul_hi mul_hi
#define clenv_clz clz

#if defined(cl_khr_int64_base_atomics) && defined(cl_khr_int64_extended_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#define CLENV_ATOMICS_64 1
#endif
#define CLENV_ATOMIC(P, T, op, native) \
    CLENV_ALWAYS_INLINE T clenv_atomic##op(volatile P T *_p, T _value) { \
        return native##op(_p, _value); \
    }
#define CLENV_ATOMICS_IN(P, T, native) \
    CLENV_ATOMIC(P, T, _add, native) \
    CLENV_ATOMIC(P, T, _sub, native) \
    CLENV_ATOMIC(P, T, _xchg, native) \
    CLENV_ATOMIC(P, T, _min, native) \
    CLENV_ATOMIC(P, T, _max, native) \
    CLENV_ATOMIC(P, T, _and, native) \
    CLENV_ATOMIC(P, T, _or, native) \
    CLENV_ATOMIC(P, T, _xor, native) \
    CLENV_ALWAYS_INLINE T clenv_atomic_inc(volatile P T *_p) { return native##_inc(_p); } \
    CLENV_ALWAYS_INLINE T clenv_atomic_dec(volatile P T *_p) { return native##_dec(_p); } \
    CLENV_ALWAYS_INLINE T clenv_atomic_cmpxchg(volatile P T *_p, T _expected, T _value) { \
        return native##_cmpxchg(_p, _expected, _value); \
    }
#define CLENV_ATOMICS(T, native) \
    CLENV_ATOMICS_IN(__global, T, native) CLENV_ATOMICS_IN(__local, T, native)
CLENV_ATOMICS(int, atomic)
CLENV_ATOMICS(uint, atomic)
#ifdef CLENV_ATOMICS_64
CLENV_ATOMICS(long, atom)
CLENV_ATOMICS(ulong, atom)
#endif
CLENV_ATOMIC(__global, float, _xchg, atomic)
CLENV_ATOMIC(__local, float, _xchg, atomic)
#undef atomic_add
#define atomic_add clenv_atomic_add
#undef atomic_sub
#define atomic_sub clenv_atomic_sub
#undef atomic_xchg
#define atomic_xchg clenv_atomic_xchg
#undef atomic_min
#define atomic_min clenv_atomic_min
#undef atomic_max
#define atomic_max clenv_atomic_max
#undef atomic_and
#define atomic_and clenv_atomic_and
#undef atomic_or
#define atomic_or clenv_atomic_or
#undef atomic_xor
#define atomic_xor clenv_atomic_xor
#undef atomic_inc
#define atomic_inc clenv_atomic_inc
#undef atomic_dec
#define atomic_dec clenv_atomic_dec
#undef atomic_cmpxchg
#define atomic_cmpxchg clenv_atomic_cmpxchg

#ifdef CLENV_STRICT
float atomic_add_float(volatile __global void *, float)
    __attribute__((overloadable, unavailable(CLENV_NO_FLOAT_ATOMICS)));
float atomic_add_float(volatile __local void *, float)
    __attribute__((overloadable, unavailable(CLENV_NO_FLOAT_ATOMICS)));
#else
// Bits are compared, so that the loop ends for a NaN too.
#define CLENV_ADD_FLOAT(space) \
    CLENV_ALWAYS_INLINE float atomic_add_float(volatile space float *_p, float _value) { \
        uint _expected, _found = as_uint(*_p); \
        do { \
            _expected = _found; \
            _found = atomic_cmpxchg( \
                (volatile space uint *)_p, _expected, as_uint(as_float(_expected) + _value)); \
        } while (_found != _expected); \
        return as_float(_found); \
    }
CLENV_ADD_FLOAT(__global)
CLENV_ADD_FLOAT(__local)
#endif

// Of two overloads that fit a call equally well, clang takes the one with this attribute. Unlike a
// macro, it replaces a built-in function for some types and leaves the name free for other uses.
// The clang 7 of NVIDIA's driver 580 has it too.
#if __has_attribute(enable_if)
#define CLENV_PREFERRED __attribute__((enable_if(1, "")))

// A program's macros with these names are suspended for this block. PoCL's renames are restored.
#define CLENV_REPLACED(f) \
    f(min) f(max) f(clamp) f(fmin) f(fmax) f(step) f(sign) f(fract) \
    f(dot) f(cross) f(length) f(distance) f(normalize) f(mix)
#define CLENV_AS_PRAGMA(words) _Pragma(#words)
#define CLENV_PUSH(name) CLENV_AS_PRAGMA(push_macro(#name))
#define CLENV_POP(name) CLENV_AS_PRAGMA(pop_macro(#name))
CLENV_REPLACED(CLENV_PUSH)
#undef min
#undef max
#undef clamp
#undef fmin
#undef fmax
#undef step
#undef sign
#undef fract
#undef dot
#undef cross
#undef length
#undef distance
#undef normalize
#undef mix
#ifdef _KERNEL_RENAMES_H
#define min _cl_min
#define max _cl_max
#define clamp _cl_clamp
#define fmin _cl_fmin
#define fmax _cl_fmax
#define step _cl_step
#define sign _cl_sign
#define fract _cl_fract
#define dot _cl_dot
#define cross _cl_cross
#define length _cl_length
#define distance _cl_distance
#define normalize _cl_normalize
#define mix _cl_mix
#endif

// Mesa's compiler, among others, forgets a built-in's overloads once a source declares one. So the
// overloads that are not replaced are declared again, as the standard has them.
#define CLENV_BUILT_IN __attribute__((overloadable, const));
#define CLENV_WIDTHS(declare, T) \
    declare(T, T) declare(T##2, T##2) declare(T##3, T##3) declare(T##4, T##4) \
    declare(T##8, T##8) declare(T##16, T##16) \
    declare(T##2, T) declare(T##3, T) declare(T##4, T) declare(T##8, T) declare(T##16, T)
#define CLENV_KEEP_MIN(V, T) \
    V min(V, T) CLENV_BUILT_IN V max(V, T) CLENV_BUILT_IN V clamp(V, T, T) CLENV_BUILT_IN
#define CLENV_KEEP_FMIN(V, T) V fmin(V, T) CLENV_BUILT_IN V fmax(V, T) CLENV_BUILT_IN
#define CLENV_KEEP(T) \
    CLENV_WIDTHS(CLENV_KEEP_MIN, T) \
    char convert_char_sat(T) CLENV_BUILT_IN uchar convert_uchar_sat(T) CLENV_BUILT_IN \
    short convert_short_sat(T) CLENV_BUILT_IN ushort convert_ushort_sat(T) CLENV_BUILT_IN \
    int convert_int_sat(T) CLENV_BUILT_IN uint convert_uint_sat(T) CLENV_BUILT_IN \
    long convert_long_sat(T) CLENV_BUILT_IN ulong convert_ulong_sat(T) CLENV_BUILT_IN
CLENV_KEEP(char) CLENV_KEEP(uchar) CLENV_KEEP(short) CLENV_KEEP(ushort)
CLENV_KEEP(int) CLENV_KEEP(uint) CLENV_KEEP(long) CLENV_KEEP(ulong)
#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
CLENV_KEEP(half) CLENV_WIDTHS(CLENV_KEEP_FMIN, half)
#endif

// OpenCL leaves min, max and clamp of a NaN undefined, and the sign of fmin(0.0, -0.0) open. It
// does define step, sign and fract, but drivers differ in them for zeros, infinities and NaN.
#ifdef CLENV_STRICT
#define CLENV_EXTREME(V, Bits, name, beats, merge) \
    CLENV_INLINE V name(V _x, V _y) CLENV_PREFERRED { \
        const V _tie = as_##V(as_##Bits(_x) merge as_##Bits(_y)); \
        return _x == _y ? _tie : _x beats _y || _y != _y ? _x : _y; \
    }
#define CLENV_FRACT_TO(V, space) \
    CLENV_ALWAYS_INLINE V fract(V _x, space V *_whole) CLENV_PREFERRED { \
        return clenv_fraction(_x, *_whole = floor(_x)); \
    }
#ifdef CLENV_GENERIC_POINTERS
#define CLENV_FRACT_TO_GENERIC(V) CLENV_FRACT_TO(V, )
#else
#define CLENV_FRACT_TO_GENERIC(V)
#endif
#define CLENV_PINNED(V, Bits) \
    CLENV_EXTREME(V, Bits, fmin, <, |) \
    CLENV_EXTREME(V, Bits, fmax, >, &) \
    CLENV_INLINE V step(V _edge, V _x) CLENV_PREFERRED { return _x < _edge ? (V)0 : (V)1; } \
    CLENV_INLINE V sign(V _x) CLENV_PREFERRED { \
        return _x > 0 ? (V)1 : _x < 0 ? (V)-1 : _x == _x ? _x : (V)0; \
    } \
    CLENV_INLINE V clenv_fraction(V _x, V _whole) { \
        const V _rest = _x - _whole, _below_one = as_##V(as_##Bits((V)1) - 1); \
        return _x == 0 ? _x : _x - _x != 0 ? 1 / _x : _rest == 1 ? _below_one : _rest; \
    } \
    CLENV_FRACT_TO(V, __private) CLENV_FRACT_TO(V, __global) CLENV_FRACT_TO(V, __local) \
    CLENV_FRACT_TO_GENERIC(V)
#define CLENV_PINNED_STEP(V, T) \
    CLENV_INLINE V step(T _edge, V _x) CLENV_PREFERRED { return step((V)_edge, _x); }
#else
#define CLENV_PINNED(V, Bits)
#define CLENV_PINNED_STEP(V, T)
#endif
#define CLENV_BOUNDS(V, T) \
    CLENV_INLINE V min(V _x, T _y) CLENV_PREFERRED { return fmin(_x, (V)_y); } \
    CLENV_INLINE V max(V _x, T _y) CLENV_PREFERRED { return fmax(_x, (V)_y); } \
    CLENV_INLINE V clamp(V _x, T _least, T _most) CLENV_PREFERRED { \
        return fmin(fmax(_x, (V)_least), (V)_most); \
    }
#define CLENV_FLOAT_VECTOR(V, T, Bits) \
    CLENV_PINNED(V, Bits) CLENV_PINNED_STEP(V, T) CLENV_BOUNDS(V, V) CLENV_BOUNDS(V, T) \
    CLENV_INLINE V fmin(V _x, T _y) CLENV_PREFERRED { return fmin(_x, (V)_y); } \
    CLENV_INLINE V fmax(V _x, T _y) CLENV_PREFERRED { return fmax(_x, (V)_y); }
#define CLENV_SATURATE(T, To, least, most) \
    CLENV_INLINE To convert_##To##_sat(T _x) CLENV_PREFERRED { \
        return CLENV_SATURATED(T, _x, To, least, most); \
    }
#define CLENV_FLOATS(T, Bits) \
    CLENV_KEEP(T) CLENV_WIDTHS(CLENV_KEEP_FMIN, T) \
    CLENV_PINNED(T, Bits) CLENV_BOUNDS(T, T) \
    CLENV_FLOAT_VECTOR(T##2, T, Bits##2) CLENV_FLOAT_VECTOR(T##3, T, Bits##3) \
    CLENV_FLOAT_VECTOR(T##4, T, Bits##4) CLENV_FLOAT_VECTOR(T##8, T, Bits##8) \
    CLENV_FLOAT_VECTOR(T##16, T, Bits##16) \
    CLENV_SATURATE(T, char, SCHAR_MIN, SCHAR_MAX) CLENV_SATURATE(T, uchar, 0, UCHAR_MAX) \
    CLENV_SATURATE(T, short, SHRT_MIN, SHRT_MAX) CLENV_SATURATE(T, ushort, 0, USHRT_MAX) \
    CLENV_SATURATE(T, int, INT_MIN, INT_MAX) CLENV_SATURATE(T, uint, 0, UINT_MAX) \
    CLENV_SATURATE(T, long, LONG_MIN, LONG_MAX) CLENV_SATURATE(T, ulong, 0, ULONG_MAX)
CLENV_FLOATS(float, uint)
#ifdef CLENV_DOUBLES
CLENV_FLOATS(double, ulong)
#endif

// Each driver sums the terms of these functions in its own order. <clenv/vectors.h> replaces them.
#ifdef CLENV_STRICT
#define CLENV_UNPINNED \
    CLENV_PREFERRED __attribute__((overloadable, unavailable( \
        "math: strict cannot pin the driver's own. Include <clenv/vectors.h>")));
#define CLENV_UNPINNED_MIX(T, V) V mix(V, V, V) CLENV_UNPINNED V mix(V, V, T) CLENV_UNPINNED
#define CLENV_UNPINNED_OF(T, V) \
    T dot(V, V) CLENV_UNPINNED T length(V) CLENV_UNPINNED T distance(V, V) CLENV_UNPINNED \
    V normalize(V) CLENV_UNPINNED CLENV_UNPINNED_MIX(T, V)
#define CLENV_UNPINNED_GEOMETRY(T) \
    CLENV_UNPINNED_OF(T, T) CLENV_UNPINNED_OF(T, T##2) CLENV_UNPINNED_OF(T, T##3) \
    CLENV_UNPINNED_OF(T, T##4) CLENV_UNPINNED_MIX(T, T##8) CLENV_UNPINNED_MIX(T, T##16) \
    T##3 cross(T##3, T##3) CLENV_UNPINNED T##4 cross(T##4, T##4) CLENV_UNPINNED
CLENV_UNPINNED_GEOMETRY(float)
#ifdef CLENV_DOUBLES
CLENV_UNPINNED_GEOMETRY(double)
#endif
#endif

CLENV_REPLACED(CLENV_POP)
#endif

// OpenCL's own abs is unsigned, so that abs(-1) - 2 would be four billion.
CLENV_INLINE int clenv_abs(int _x) { return (int)abs(_x); }
CLENV_INLINE long clenv_abs(long _x) { return (long)abs(_x); }
CLENV_INLINE float clenv_abs(float _x) { return fabs(_x); }
#ifdef CLENV_DOUBLES
CLENV_INLINE double clenv_abs(double _x) { return fabs(_x); }
#endif
#undef abs
#define abs(x) clenv_abs(x)

#define make_char2(x, y) ((char2)(x, y))
#define make_char3(x, y, z) ((char3)(x, y, z))
#define make_char4(x, y, z, w) ((char4)(x, y, z, w))
#define make_uchar2(x, y) ((uchar2)(x, y))
#define make_uchar3(x, y, z) ((uchar3)(x, y, z))
#define make_uchar4(x, y, z, w) ((uchar4)(x, y, z, w))
#define make_short2(x, y) ((short2)(x, y))
#define make_short3(x, y, z) ((short3)(x, y, z))
#define make_short4(x, y, z, w) ((short4)(x, y, z, w))
#define make_ushort2(x, y) ((ushort2)(x, y))
#define make_ushort3(x, y, z) ((ushort3)(x, y, z))
#define make_ushort4(x, y, z, w) ((ushort4)(x, y, z, w))
#define make_int2(x, y) ((int2)(x, y))
#define make_int3(x, y, z) ((int3)(x, y, z))
#define make_int4(x, y, z, w) ((int4)(x, y, z, w))
#define make_uint2(x, y) ((uint2)(x, y))
#define make_uint3(x, y, z) ((uint3)(x, y, z))
#define make_uint4(x, y, z, w) ((uint4)(x, y, z, w))
#define make_long2(x, y) ((long2)(x, y))
#define make_long3(x, y, z) ((long3)(x, y, z))
#define make_long4(x, y, z, w) ((long4)(x, y, z, w))
#define make_ulong2(x, y) ((ulong2)(x, y))
#define make_ulong3(x, y, z) ((ulong3)(x, y, z))
#define make_ulong4(x, y, z, w) ((ulong4)(x, y, z, w))
#define make_float2(x, y) ((float2)(x, y))
#define make_float3(x, y, z) ((float3)(x, y, z))
#define make_float4(x, y, z, w) ((float4)(x, y, z, w))
#define make_double2(x, y) ((double2)(x, y))
#define make_double3(x, y, z) ((double3)(x, y, z))
#define make_double4(x, y, z, w) ((double4)(x, y, z, w))
