// A HistFactory model in RooFit, read from the words that roofit.py writes, and fitted on request.
// Building the model and its likelihood, and compiling that for codegen, are done once, untimed.
#include <RooAbsPdf.h>
#include <RooMinimizer.h>
#include <RooMsgService.h>
#include <RooRealVar.h>
#include <RooStats/HistFactory/HistoToWorkspaceFactoryFast.h>
#include <RooStats/HistFactory/Measurement.h>
#include <RooStats/HistFactory/PiecewiseInterpolation.h>
#include <RooStats/ModelConfig.h>
#include <RooWorkspace.h>
#include <TError.h>
#include <TH1D.h>

#include <fstream>
#include <iomanip>
#include <iostream>

namespace hf = RooStats::HistFactory;

TH1D *histogram(std::istream &in, int bins) {
  static int count = 0;
  auto *made = new TH1D(("h" + std::to_string(count++)).c_str(), "", bins, 0, bins);
  for (int bin = 1; bin <= bins; ++bin) {
    double value;
    in >> value;
    made->SetBinContent(bin, value);
  }
  return made;
}

hf::Sample sample(std::istream &in, int bins) {
  std::string name, kind;
  in >> name;
  hf::Sample made(name);
  TH1D *nominal = histogram(in, bins);
  made.SetHisto(nominal);
  made.SetNormalizeByTheory(false);
  while (in >> kind >> name && kind != "end") {
    double start, low, high;
    if (kind == "lumi") made.SetNormalizeByTheory(true);
    if (kind == "normfactor" && in >> start >> low >> high) made.AddNormFactor(name, start, low, high);
    if (kind == "normsys" && in >> low >> high) made.AddOverallSys(name, low, high);
    if (kind == "histosys") {
      hf::HistoSys shape;
      shape.SetName(name);
      shape.SetHistoLow(histogram(in, bins));
      shape.SetHistoHigh(histogram(in, bins));
      made.AddHistoSys(shape);
    }
    if (kind == "staterror") {
      std::unique_ptr<TH1D> errors(histogram(in, bins));
      for (int bin = 1; bin <= bins; ++bin) nominal->SetBinError(bin, errors->GetBinContent(bin));
      made.ActivateStatError();
    }
  }
  return made;
}

int main(int, char **arguments) {
  gErrorIgnoreLevel = kFatal;
  RooMsgService::instance().setGlobalKillBelow(RooFit::FATAL);
  TH1::AddDirectory(false);
  std::ostream answers(std::cout.rdbuf(std::cerr.rdbuf()));

  std::ifstream in(arguments[1]);
  hf::Measurement measurement("measurement");
  std::string poi, name;
  double lumi_error;
  in >> poi >> lumi_error;
  measurement.SetPOI(poi);
  measurement.SetLumi(1);
  measurement.SetLumiRelErr(lumi_error ? lumi_error : 0.1);
  if (!lumi_error) measurement.AddConstantParam("Lumi");
  for (int bins, samples; in >> name >> bins >> samples;) {
    hf::Channel channel(name);
    channel.SetData(histogram(in, bins));
    channel.SetStatErrorConfig(0, "Gaussian");
    while (samples--) channel.AddSample(sample(in, bins));
    measurement.AddChannel(channel);
  }
  std::unique_ptr<RooWorkspace> space(hf::HistoToWorkspaceFactoryFast::MakeCombinedModel(measurement));
  // As in pyhf: a shifted template may be negative, and a bin's factor has a wide range.
  for (RooAbsArg *each : space->components()) {
    if (auto *shifted = dynamic_cast<PiecewiseInterpolation *>(each)) shifted->setPositiveDefinite(false);
    if (TString(each->GetName()).BeginsWith("gamma_"))
      if (auto *factor = dynamic_cast<RooRealVar *>(each)) factor->setRange(1e-10, 10);
  }
  auto *config = static_cast<RooStats::ModelConfig *>(space->obj("ModelConfig"));
  std::unique_ptr<RooAbsReal> nll(config->GetPdf()->createNLL(
      *space->data("obsData"), RooFit::GlobalObservables(*config->GetGlobalObservables()),
      RooFit::Offset(true), RooFit::EvalBackend(arguments[2])));
  // Further arguments are pairs of a parameter and the value that it starts from.
  for (char **pair = arguments + 3; *pair; pair += 2) space->var(pair[0])->setVal(std::stod(pair[1]));
  std::unique_ptr<RooArgSet> parameters(nll->getVariables()), start(parameters->snapshot());
  RooRealVar &mu = *space->var(poi);

  for (std::string request; std::getline(std::cin, request); answers << std::endl) {
    if (request != "fill") continue;
    parameters->assign(*start);
    RooMinimizer minimizer(*nll);
    minimizer.setPrintLevel(-1);
    // The quickest strategy. At the default tolerance, it can stop half an error from the minimum.
    minimizer.setStrategy(0);
    minimizer.setEps(0.01);
    minimizer.minimize("Minuit2", "Migrad");
    minimizer.hesse();
    answers << std::setprecision(17) << mu.getVal() << ' ' << mu.getError();
  }
}
