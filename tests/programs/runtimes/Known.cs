// A program whose stacks are all known. Usage: dotnet Known.dll SECONDS
//
// may: Known.Main;Known.Price;Known.Multiply
// may: Known.Main;Known.Reorder;Known.Weigh;Known.Multiply
using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;

static class Known {
  static long sink;

  [MethodImpl(MethodImplOptions.NoInlining)]
  static long Multiply(int count) {
    long total = sink;
    for (long number = 0; number < count; number++) total = total * 31 + number * total % 11;
    return total;
  }

  [MethodImpl(MethodImplOptions.NoInlining)]
  static void Price() => sink = Multiply(200000);

  [MethodImpl(MethodImplOptions.NoInlining)]
  static int Weigh(int one, int other) => (int)(Multiply(9) & 0) + one - other;

  [MethodImpl(MethodImplOptions.NoInlining)]
  static void Reorder() {
    var numbers = new int[1000];
    for (int place = 0; place < numbers.Length; place++) numbers[place] = place * 7919 % 1009;
    Array.Sort(numbers, Weigh);
    sink += numbers[0];
  }

  static void Main(string[] arguments) {
    Console.Error.WriteLine("ready");
    while (Process.GetCurrentProcess().TotalProcessorTime.TotalSeconds < double.Parse(arguments[0]))
      for (int turn = 0; turn < 10; turn++) {
        Price();
        Reorder();
      }
  }
}
