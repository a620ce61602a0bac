// Spells out the parameters of an exported function from its type in NVIDIA's headers.
#pragma once

#include <cstddef>

namespace sim {

template <size_t Index, class First, class... Rest>
struct NthType : NthType<Index - 1, Rest...> {};
template <class First, class... Rest>
struct NthType<0, First, Rest...> {
  using Type = First;
};

template <class Function, size_t Index>
struct ParameterOf;
template <class Result, class... Parameters, size_t Index>
struct ParameterOf<Result (*)(Parameters...), Index> : NthType<Index, Parameters...> {};

template <class Function, size_t Index>
using Parameter = typename ParameterOf<Function, Index>::Type;

}  // namespace sim

#define SIM_PARAMETERS_0(F)
#define SIM_PARAMETERS_1(F) sim::Parameter<F, 0> a0
#define SIM_PARAMETERS_2(F) SIM_PARAMETERS_1(F), sim::Parameter<F, 1> a1
#define SIM_PARAMETERS_3(F) SIM_PARAMETERS_2(F), sim::Parameter<F, 2> a2
#define SIM_PARAMETERS_4(F) SIM_PARAMETERS_3(F), sim::Parameter<F, 3> a3
#define SIM_PARAMETERS_5(F) SIM_PARAMETERS_4(F), sim::Parameter<F, 4> a4
#define SIM_PARAMETERS_6(F) SIM_PARAMETERS_5(F), sim::Parameter<F, 5> a5
#define SIM_PARAMETERS_7(F) SIM_PARAMETERS_6(F), sim::Parameter<F, 6> a6
#define SIM_PARAMETERS_8(F) SIM_PARAMETERS_7(F), sim::Parameter<F, 7> a7
#define SIM_PARAMETERS_9(F) SIM_PARAMETERS_8(F), sim::Parameter<F, 8> a8
#define SIM_PARAMETERS_10(F) SIM_PARAMETERS_9(F), sim::Parameter<F, 9> a9
#define SIM_PARAMETERS_11(F) SIM_PARAMETERS_10(F), sim::Parameter<F, 10> a10
#define SIM_PARAMETERS_12(F) SIM_PARAMETERS_11(F), sim::Parameter<F, 11> a11
#define SIM_PARAMETERS_13(F) SIM_PARAMETERS_12(F), sim::Parameter<F, 12> a12
#define SIM_PARAMETERS_14(F) SIM_PARAMETERS_13(F), sim::Parameter<F, 13> a13
#define SIM_PARAMETERS_15(F) SIM_PARAMETERS_14(F), sim::Parameter<F, 14> a14
#define SIM_PARAMETERS_16(F) SIM_PARAMETERS_15(F), sim::Parameter<F, 15> a15

#define SIM_ARGUMENTS_0
#define SIM_ARGUMENTS_1 a0
#define SIM_ARGUMENTS_2 SIM_ARGUMENTS_1, a1
#define SIM_ARGUMENTS_3 SIM_ARGUMENTS_2, a2
#define SIM_ARGUMENTS_4 SIM_ARGUMENTS_3, a3
#define SIM_ARGUMENTS_5 SIM_ARGUMENTS_4, a4
#define SIM_ARGUMENTS_6 SIM_ARGUMENTS_5, a5
#define SIM_ARGUMENTS_7 SIM_ARGUMENTS_6, a6
#define SIM_ARGUMENTS_8 SIM_ARGUMENTS_7, a7
#define SIM_ARGUMENTS_9 SIM_ARGUMENTS_8, a8
#define SIM_ARGUMENTS_10 SIM_ARGUMENTS_9, a9
#define SIM_ARGUMENTS_11 SIM_ARGUMENTS_10, a10
#define SIM_ARGUMENTS_12 SIM_ARGUMENTS_11, a11
#define SIM_ARGUMENTS_13 SIM_ARGUMENTS_12, a12
#define SIM_ARGUMENTS_14 SIM_ARGUMENTS_13, a13
#define SIM_ARGUMENTS_15 SIM_ARGUMENTS_14, a14
#define SIM_ARGUMENTS_16 SIM_ARGUMENTS_15, a15
